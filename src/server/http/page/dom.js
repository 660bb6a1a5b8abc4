// Builds elements, and brings the page in line with them without disturbing the reader.
// Text reaches the page only as text nodes and attribute values, never as markup.

/**
 * @typedef {Node | string | null | false} Child
 * @typedef {Record<string, string | number>} Attributes
 */

const SVG = "http://www.w3.org/2000/svg";

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes an HTML element. In a list that can change its order, give each item a `data-key`.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(name, attributes, ...children) {
  return fill(document.createElement(name), attributes, children);
}

/**
 * Makes an SVG element.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(name, attributes, ...children) {
  return fill(document.createElementNS(SVG, name), attributes, children);
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Gives `parent` these children, by changing the nodes that it has. Selected text stays as it is,
 * so that a running figure can be copied.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  updateChildren(parent, fill(document.createElement("div"), {}, children), selectedRange());
}

/** The text that the reader has selected, if any. */
export function selectedRange() {
  const selection = getSelection();
  return selection && !selection.isCollapsed ? selection.getRangeAt(0) : null;
}

/**
 * @param {Node} node
 * @param {Node} model
 * @param {?Range} selected
 */
function updateNode(node, model, selected) {
  if (node.isEqualNode(model)) return;
  if (node instanceof Element && model instanceof Element) {
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes)
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    updateChildren(node, model, selected);
  } else if (!selected?.intersectsNode(node)) {
    node.nodeValue = model.nodeValue;
  }
}

/**
 * @param {Element} parent
 * @param {Element} model
 * @param {?Range} selected
 */
function updateChildren(parent, model, selected) {
  const present = childrenByIdentity(parent);
  const wanted = childrenByIdentity(model);
  for (const [identity, child] of present) if (!wanted.has(identity)) child.remove();
  const order = [...wanted].map(([identity, modelChild]) => {
    const child = present.get(identity);
    if (child) updateNode(child, modelChild, selected);
    return child ?? modelChild;
  });
  arrange(parent, order, selected);
}

/**
 * A child is known by its name and key, and among equals by its place.
 * @param {Element} parent
 */
function childrenByIdentity(parent) {
  /** @type {Map<string, ChildNode>} */
  const children = new Map();
  for (const child of parent.childNodes) {
    const name = `${child.nodeName} ${child instanceof Element ? child.getAttribute("data-key") : ""}`;
    let place = 0;
    while (children.has(`${place} ${name}`)) place += 1;
    children.set(`${place} ${name}`, child);
  }
  return children;
}

/**
 * Puts the children in order. A node that is moved loses its focus and its selection, so those
 * that have either stay where they are, and the others move around them.
 * @param {Element} parent
 * @param {ChildNode[]} order
 * @param {?Range} selected
 */
function arrange(parent, order, selected) {
  const inUse = (/** @type {Node} */ child) =>
    child.contains(document.activeElement) || selected?.intersectsNode(child);
  const fixed = [...parent.childNodes].filter(inUse);
  const others = order.filter((child) => !fixed.includes(child));
  const place = Math.max(
    0,
    order.findIndex((child) => fixed.includes(child)),
  );
  let next = parent.firstChild;
  for (const child of [...others.slice(0, place), ...fixed, ...others.slice(place)]) {
    if (child === next || fixed.includes(child)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}
