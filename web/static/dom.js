import { localize } from "./formats.js";

/**
 * The element that `selector` finds, which the page's template always has.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function one(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} selector */
export const element = (selector) => one(selector, HTMLElement);

/**
 * Strings among `children` become text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} html Rendered and escaped by the server. */
export function parse(html) {
  const { content } = make("template", { innerHTML: html });
  localize(content);
  return content;
}

/**
 * Makes the children of `parent`, from place `start` on, the same as `nodes`. What is the same already is not touched,
 * so it keeps its layout, its focus and its selection.
 * @param {Node} parent
 * @param {Iterable<Node>} nodes
 */
export function mirror(parent, nodes, start = 0) {
  let old = /** @type {ChildNode | null} */ (parent.childNodes[start] ?? null);
  for (const node of [...nodes]) {
    const next = old?.nextSibling ?? null;
    if (!old) parent.appendChild(node);
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
      if (node.length > old.length) old.appendData(node.data.slice(old.length));
    } else if (!old.isEqualNode(node)) {
      if (old.cloneNode().isEqualNode(node.cloneNode())) mirror(old, node.childNodes);
      else old.replaceWith(node);
    }
    old = next;
  }
  while (old?.nextSibling) old.nextSibling.remove();
  old?.remove();
}
