// Builds elements, and brings those on the page up to date. A string only ever becomes a text node
// or an attribute's value: nothing in the console parses HTML.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Child | (Child | Child[])[]} Children */
/** @typedef {(event: any) => unknown} Handler */
/** @typedef {Record<string, string | number | boolean | null | undefined | Handler>} Attributes */

/** @type {WeakMap<EventTarget, Record<string, Handler>>} */
const handlers = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  handlers.get(/** @type {EventTarget} */ (event.currentTarget))?.[event.type]?.(event);
}

/**
 * @param {Element} element
 * @param {Record<string, Handler>} byType
 */
function listen(element, byType) {
  handlers.set(element, byType);
  for (const type of Object.keys(byType)) element.addEventListener(type, dispatch);
}

/**
 * What is absent still takes a place, so that its neighbours keep theirs when it appears.
 * @param {Children[]} children
 */
function nodesOf(children) {
  return children
    .flat(2)
    .map((child) => (child instanceof Node ? child : new Text(child === false ? "" : String(child ?? ""))));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Children[]} children
 */
function fill(element, attributes, children) {
  /** @type {Record<string, Handler>} */
  const byType = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") byType[name.slice("on".length)] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  listen(element, byType);
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Children[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Children[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes `parent` hold the like of `children`, keeping the elements that it has, and so the focus,
 * the selection and what has been typed. Elements are matched by `data-key`, or else by their place.
 * @param {Element} parent
 * @param {Children} children
 */
export function morph(parent, children) {
  const wanted = nodesOf([children]);
  const wantedKeys = new Set(wanted.map(keyOf));
  /** @type {Map<string, ChildNode>} */
  const keyed = new Map();
  for (const old of [...parent.childNodes]) {
    const key = keyOf(old);
    if (key !== null && wantedKeys.has(key)) keyed.set(key, old);
    else if (key !== null) old.remove();
  }
  let cursor = parent.firstChild;
  for (const next of wanted) {
    const key = keyOf(next);
    const old = key === null ? cursor && keyOf(cursor) === null && cursor : keyed.get(key);
    if (key !== null) keyed.delete(key);
    if (old && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old || next, cursor);
    if (old && old.nodeName === next.nodeName) patch(old, next);
    else if (old) old.replaceWith(next);
  }
  while (cursor) {
    const spare = cursor;
    cursor = cursor.nextSibling;
    spare.remove();
  }
}

/**
 * @param {Node} old
 * @param {Node} next
 */
function patch(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  // What the user has entered stays, until the page itself asks for something else.
  if (old instanceof HTMLInputElement && next instanceof HTMLInputElement) {
    if (old.defaultValue !== next.defaultValue && old.value !== next.value) old.value = next.value;
    if (old.defaultChecked !== next.defaultChecked) old.checked = next.checked;
  }
  if (old instanceof HTMLOptionElement && next instanceof HTMLOptionElement) {
    if (next.defaultSelected && !old.defaultSelected) old.selected = true;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  listen(old, handlers.get(next) ?? {});
  morph(old, [...next.childNodes]);
}
