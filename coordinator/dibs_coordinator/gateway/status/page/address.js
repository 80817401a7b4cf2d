// All that chooses what is shown is in the address, after the #, so any view can be linked to.

export function here() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const [view, id] = path.split("/").filter(Boolean);
  return { path: path || "/", view: view ?? "", id, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** Parts without a value are left out. */
export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return given ? `${path}?${given}` : path;
}

export const href = (path, query) => `#${withQuery(path, query)}`;

/** This view, with some of its query changed. */
export function changed(changes) {
  const { path, query } = here();
  return href(path, { ...query, ...changes });
}

/** Without a step in the browser's history. */
export function amend(changes) {
  location.replace(changed(changes));
}
