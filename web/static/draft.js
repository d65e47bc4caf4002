// The reply that is being written. It is built in its place among the events, and becomes the real one where it stands.

import { element, make, mirror, parse } from "./dom.js";

/**
 * More of it: `settled` and `thinking` are added to what is there, and `rest` replaces the last `rest`. If `fresh`, it
 * is given from its start.
 * @typedef {{fresh: boolean, settled: string, rest: string, thinking: string, activity: string}} More
 */

const events = element("#events");

function blank() {
  const thinking = make("p", { dir: "auto" });
  const fold = make("details", { className: "thinking", hidden: true }, make("summary", {}, "Thinking"), thinking);
  const prose = make("div", { className: "prose", dir: "auto" });
  return { whole: make("div", { className: "reply", id: "draft" }, fold, prose), fold, thinking, prose, settledNodes: 0 };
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
  }
  const nodes = [...parse(settled).childNodes];
  mirror(draft.prose, [...nodes, ...parse(rest).childNodes], draft.settledNodes);
  draft.settledNodes += nodes.length;
  if (thinking) draft.thinking.append(thinking);
  draft.fold.hidden = !draft.thinking.hasChildNodes();
  if (!draft.whole.isConnected && (!draft.fold.hidden || draft.prose.hasChildNodes())) events.append(draft.whole);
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
    mirror(draft.prose, prose.childNodes);
    draft.thinking.textContent = event.querySelector(".thinking p")?.textContent ?? "";
    if (draft.thinking.hasChildNodes()) draft.fold.hidden = false;
    else draft.fold.remove();
    draft.whole.id = prose.parentElement?.id ?? "";
    draft = blank();
    return;
  }
  if (isReply) drop();
  events.insertBefore(event, draft.whole.isConnected ? draft.whole : null);
}
