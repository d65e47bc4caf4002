// Draws a terminal's screen from the changes that the server sends. All of it is set as text.

import { element, make } from "./dom.js";

/**
 * @typedef {{text: string, width: number, color?: string, background?: string, style?: string}} Run
 *
 * @typedef {object} Changes
 * @property {boolean} is_first
 * @property {number} rows
 * @property {number} columns
 * @property {Record<string, Run[]>} lines
 * @property {Run[][]} scrolled
 * @property {[number, number] | null} cursor
 * @property {boolean} is_alternate
 * @property {boolean} application_cursor
 * @property {boolean} bracketed_paste
 */

const MOST_SCROLLED = 1000;

export const view = element("#window");
const scrolled = element("#scrolled");
const lines = element("#lines");
const cursor = element("#cursor");

/** Named colours that are behind text, which must take both black and white. */
const BACKGROUNDS = ["#3b332e", "#d2594b", "#45a060", "#b98d22", "#5585d6", "#ad68b3", "#359aa3", "#a99f95"];

/** @param {string | undefined} color */
const isNamed = (color) => color && !color.startsWith("#");

/** @param {Run} run */
function span({ text, width, color, background, style = "" }) {
  const shown = make("span", { className: style }, text);
  const colors = [
    (isNamed(color) ? `var(--color-${color})` : color) ?? "var(--ink)",
    (isNamed(background) ? BACKGROUNDS[Number(background) % 8] : background) ?? "var(--page)",
  ];
  if (style.includes("inverse")) colors.reverse();
  Object.assign(shown.style, { width: `${width}ch`, color: colors[0], background: colors[1] });
  return shown;
}

const line = (/** @type {Run[]} */ runs) => make("div", {}, ...runs.map(span));

export const toFoot = () => (view.scrollTop = view.scrollHeight);

/** @param {Changes} changes */
export function draw(changes) {
  const wasAtFoot = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
  if (changes.is_first) scrolled.replaceChildren();
  scrolled.append(...changes.scrolled.map(line));
  while (scrolled.childElementCount > MOST_SCROLLED) scrolled.firstChild?.remove();
  scrolled.hidden = changes.is_alternate;

  while (lines.childElementCount < changes.rows) lines.append(line([]));
  while (lines.childElementCount > changes.rows) lines.lastChild?.remove();
  for (const [row, runs] of Object.entries(changes.lines)) lines.children[Number(row)].replaceWith(line(runs));

  cursor.hidden = !changes.cursor;
  if (changes.cursor) cursor.style.translate = `${changes.cursor[1]}ch calc(${changes.cursor[0]} * var(--row))`;
  if (wasAtFoot || changes.is_first) toFoot();
}

/** How many rows and columns fit. */
export function measure() {
  const sample = view.appendChild(make("span", { className: "sample" }, "0".repeat(100)));
  const { width, height } = sample.getBoundingClientRect();
  sample.remove();
  return { rows: Math.floor(view.clientHeight / height), columns: Math.floor((100 * view.clientWidth) / width) };
}
