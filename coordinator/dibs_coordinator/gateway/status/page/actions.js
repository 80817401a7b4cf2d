// Cancel, hold, release and requeue. What would stop work or run it again is confirmed first.

import { post } from "./api.js";
import { h, patch } from "./dom.js";

export function actions(job, id) {
  const { running, pending, held, failed } = job.counts;
  const isWhole = job.task === null;
  const what = `${isWhole ? "job" : "task"} ${id}`;
  const isPlanned = job.state === "held" && job.reason !== "held" && job.reason !== "restored";
  const again = running
    ? "What is running is stopped, and starts again from the beginning."
    : "It runs again from the beginning.";
  const offered = [
    isWhole && (pending > 0 || isPlanned) && { label: "Hold", verb: "hold" },
    isWhole && held > 0 && { label: isPlanned ? "Start now" : "Release", verb: "release" },
    failed > 0 && isWhole && job.array && { label: "Requeue failed", verb: "requeue", body: { failed: true } },
    (job.started_at !== null || job.ended_at !== null) && { label: "Requeue", verb: "requeue", warning: again },
    running + pending + held > 0 && {
      label: "Cancel",
      verb: "cancel",
      warning: running ? "What is running is stopped." : "It will not start.",
    },
  ];
  if (!isWhole && job.tasks) return []; // The ranks of a gang stand and fall together.

  async function act({ label, verb, body, warning }) {
    if (warning && !(await confirmed(`${label} ${what}`, warning))) return;
    const told = await post(`jobs/${verb}`, { ids: [id], ...body }).then(
      ({ ids }) => (ids.length ? `${label} ${what}: done.` : "There was nothing to change."),
      (error) => error.message,
    );
    dispatchEvent(new CustomEvent("acted", { detail: told }));
  }

  return offered
    .filter(Boolean)
    .map((one) =>
      h("button", { key: one.label, class: one.verb === "cancel" && "danger", onclick: () => act(one) }, one.label),
    );
}

function confirmed(title, warning) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const button = (answer, props, label) => h("button", { ...props, onclick: () => dialog.close(answer) }, label);
  dialog.ariaLabel = title;
  patch(dialog, [
    h("h2", `${title}?`),
    h("p", warning),
    h(".tools", button("", { autofocus: true }, "Go back"), button("yes", { class: "danger" }, title)),
  ]);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
