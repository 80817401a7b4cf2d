// Views describe elements with `h`. `patch` changes only what differs, so focus, selection and scrolling survive
// each update. Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** h("td.num", {title}, ...children). Children may be nested lists; null, false and "" are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Sketch(tag || "div", props, rest);
}

class Sketch {
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  }
}

/** A child with a `key` keeps its element wherever it moves. One with `owned` is filled by that function. */
export function patch(parent, children) {
  const keyed = new Map();
  const unkeyed = [];
  for (const node of parent.childNodes) {
    const key = drawn.get(node)?.props.key;
    if (key == null) unkeyed.push(node);
    else keyed.set(key, node);
  }
  const nodes = children.map((child) => {
    const key = child.props?.key;
    const like = key == null ? unkeyed.findIndex((node) => drawn.get(node)?.tag === child.tag) : -1;
    const old = like < 0 ? keyed.get(key) : unkeyed.splice(like, 1)[0];
    keyed.delete(key);
    return child instanceof Sketch ? update(old ?? create(child.tag, parent), child) : text(old, String(child));
  });
  for (const node of [...keyed.values(), ...unkeyed]) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function create(tag, parent) {
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function text(node, data) {
  if (!node) return document.createTextNode(data);
  if (node.data !== data) node.data = data;
  return node;
}

function update(element, sketch) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, sketch);
  for (const name of Object.keys({ ...before, ...sketch.props })) {
    const value = sketch.props[name];
    if (value === before[name] || name === "key" || name === "owned") continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") element.style.cssText = value ?? "";
    else if (name === "value" && element === document.activeElement) continue;
    else if (name === "value") element.value = value ?? "";
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (sketch.props.owned) sketch.props.owned(element);
  else patch(element, sketch.children);
  return element;
}
