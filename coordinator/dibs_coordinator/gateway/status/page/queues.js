// What each queue deserves, holds and waits for.

import { href } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { RESOURCES, amount, count, number, percent } from "./format.js";
import { badge, heading, key, muted, pager, share, userLink } from "./parts.js";

export const queues = {
  title: () => "Queues",
  load: (place, fresh) => get("status/queues", {}, fresh),

  draw({ queues, count: all, totals }) {
    const parents = new Set(queues.map(({ queue }) => queue.parent));
    return [
      heading("Queues"),
      key(["used", "used: held by running tasks"], ["waiting", "waiting"], ["mark", "deserved"]),
      h(
        ".stack",
        queues.map((row) => draw(row, totals, parents.has(row.queue.name))),
      ),
      queues.length < all &&
        pager(`${number(queues.length)} of ${count(all, "queue")}. Those without jobs are left out first.`),
    ];
  },
};

function draw({ queue, depth, users }, totals, isParent) {
  const resources = Object.keys(RESOURCES).filter((resource) => totals[resource] || resource === "cpus");
  const terms = [
    count(queue.jobs, "job"),
    `weight ${number(queue.weight)}`,
    queue.priority && `priority ${queue.priority}`,
    queue.max_time && `up to ${queue.max_time}`,
    !queue.reclaimable && "not reclaimable",
  ];
  const name = isParent ? queue.name : h("a", { href: href("/jobs", { queue: queue.name }) }, queue.name);
  return h(
    "section.card.queue",
    { key: queue.name, style: `--depth: ${Math.min(depth, 4)}`, "aria-label": queue.name },
    h(
      "div",
      h("h2", name, " ", queue.state !== "open" && badge(queue.state)),
      h("p.note", terms.filter(Boolean).join(" · ")),
      h(
        "p.people",
        users.map((user) => h("span", userLink(user.name), " ", muted(percent(user.share)))),
      ),
    ),
    resources.map((resource) => portion(queue, resource, totals[resource])),
  );
}

/** The whole bar is the whole cluster, so queues can be compared. */
function portion(queue, resource, total) {
  const [used, deserved, waiting] = [queue.used, queue.deserved, queue.waiting].map((one) => one[resource] ?? 0);
  const limits = ["guarantee", "cap"].filter((limit) => resource in queue[limit]);
  const figure = (name, value) => h("span", h("b", amount(resource, value)), " ", muted(name));
  return h(
    ".gauge",
    h(
      ".figures",
      h("span.label", RESOURCES[resource]),
      muted(limits.map((limit) => `${limit} ${amount(resource, queue[limit][resource])}`).join(" · ")),
    ),
    h(
      ".meter.tall",
      { "aria-hidden": "true" },
      h("i.waiting", { style: `width: ${share(used + waiting, total)}` }),
      h("i.used", { style: `width: ${share(used, total)}` }),
      deserved > 0 && h("i.mark", { style: `left: ${share(deserved, total)}` }),
    ),
    h(".figures", figure("used", used), figure("deserved", deserved), figure("waiting", waiting)),
  );
}
