// The reply that is being written. It is built in its place among the events, and becomes the real one where it stands.

import { element, make, mirror, parse } from "./dom.js";

/**
 * More of it: `settled` and `thinking` are added to what is there, and `rest` replaces the last `rest`. If `fresh`, it
 * is given from its start.
 * @typedef {{fresh: boolean, settled: string, rest: string, thinking: string, activity: string, retryInMs: number | null}} More
 */

/** A long reply is built in parts of this many nodes. Once one has been laid out, it costs nothing while out of view. */
const PART = 80;

const events = element("#events");
const newPart = () => make("div", { className: "part" });

function blank() {
  const thinking = make("p", { dir: "auto" });
  const fold = make("details", { className: "thinking", hidden: true }, make("summary", {}, "Thinking"), thinking);
  const part = newPart();
  const prose = make("div", { className: "prose", dir: "auto" }, part);
  return { whole: make("div", { className: "reply", id: "draft" }, fold, prose), fold, thinking, prose, part, settledNodes: 0 };
}

let draft = blank();

export function drop() {
  draft.whole.remove();
  draft = blank();
}

/** @param {More} more */
export function extend({ fresh, settled, rest, thinking }) {
  if (fresh && !(settled || rest || thinking)) return drop();
  if (fresh) {
    draft.settledNodes = 0;
    draft.thinking.replaceChildren();
    while (draft.part.previousSibling) draft.part.previousSibling.remove();
  }
  const nodes = [...parse(settled).childNodes];
  const isFull = draft.settledNodes + nodes.length >= PART;
  mirror(draft.part, isFull ? nodes : [...nodes, ...parse(rest).childNodes], draft.settledNodes);
  draft.settledNodes += nodes.length;
  if (isFull) {
    const full = draft.part;
    requestAnimationFrame(() => setTimeout(() => full.classList.add("measured")));
    Object.assign(draft, { part: draft.prose.appendChild(newPart()), settledNodes: 0 });
    draft.part.append(parse(rest));
  }
  if (thinking) draft.thinking.append(thinking);
  draft.fold.hidden = !draft.thinking.hasChildNodes();
  if (!draft.whole.isConnected && (!draft.fold.hidden || settled || rest)) events.append(draft.whole);
}

/**
 * Adds an event from the log.
 * @param {string} html
 * @param {boolean} isReply
 */
export function add(html, isReply) {
  const event = parse(html);
  const prose = event.querySelector(".prose");
  if (isReply && prose && draft.whole.isConnected) {
    // Only the last part can have missed anything, unless a link is defined far from where it is used.
    const [earlier, text] = [[...draft.prose.children].slice(0, -1), prose.textContent];
    mirror(draft.part, [...prose.childNodes].slice(earlier.reduce((count, part) => count + part.childNodes.length, 0)));
    if (text !== draft.prose.textContent) draft.prose.replaceChildren(...(parse(html).querySelector(".prose")?.childNodes ?? []));
    draft.thinking.textContent = event.querySelector(".thinking p")?.textContent ?? "";
    if (draft.thinking.hasChildNodes()) draft.fold.hidden = false;
    else draft.fold.remove();
    for (const { name, value } of prose.parentElement?.attributes ?? []) draft.whole.setAttribute(name, value);
    draft = blank();
    return;
  }
  if (isReply) drop();
  events.insertBefore(event, draft.whole.isConnected ? draft.whole : null);
}
