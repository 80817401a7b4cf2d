// All that chooses what is shown is in the address, after the #, so any view can be linked to.

export function here() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const [view, id] = path.split("/").filter(Boolean);
  return { path: path || "/", view: view ?? "", id, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function href(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#${path}${given && "?"}${given}`;
}

/** This view, with some of its query changed. */
export function changed(changes) {
  const { path, query } = here();
  return href(path, { ...query, ...changes });
}

/** Without a step in the browser's history. */
export function amend(changes) {
  location.replace(changed(changes));
}
