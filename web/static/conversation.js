// Keeps a conversation's page in step with the server.
//
// Every `html` here was rendered and escaped by the server. Anything else is set as text.

import { whenLooking } from "./attention.js";
import { box, form, moveDraftToAgent } from "./composer.js";
import { element, one, parse } from "./dom.js";
import * as draft from "./draft.js";
import { keepPage } from "./kept.js";
import { readAnswerIfSpoken } from "./listening.js";
import { post } from "./net.js";
import { renewKey } from "./once.js";
import "./reading.js";
import "./recorder.js";
import { toAnswerAfter, toEnd, watchTop } from "./scroller.js";
import { foldSteps } from "./steps.js";
import { follow, on } from "./stream.js";
import { setQuietFor, showActivity } from "./waiting.js";

const chat = element("#chat");
const here = location.pathname;
const hint = box.placeholder;
let lastSeq = Number(chat.dataset.seq);
let keptSeq = 0;
/** The last event from before the page was hidden, until it has caught up again. @type {number | undefined} */
let seenSeq;

follow(() => `${here}/stream?after=${lastSeq}`);

/**
 * Whether an event is the next one. Any other means that the server's log is not the one that this page was made from.
 * @param {number} seq
 */
function isNext(seq) {
  if (seq === lastSeq + 1) return Boolean((lastSeq = seq));
  location.reload();
  return false;
}

on("event", (/** @type {{seq: number, html: string, isReply: boolean}} */ { seq, html, isReply }) => {
  if (!isNext(seq)) return;
  draft.add(html, isReply);
  if (html.includes("data-step")) foldSteps();
  const added = document.getElementById(`event-${seq}`);
  if (added?.dataset.key) document.querySelector(`[data-awaits="${CSS.escape(added.dataset.key)}"]`)?.remove();
  if (isReply) element("#announcer").textContent = added?.querySelector(".prose")?.textContent?.slice(0, 500) ?? "";
});

// An undo or a redo changes which of the earlier events are shown.
on("rewound", () => location.reload());

on("result", (/** @type {{seq: number, call: number, html: string}} */ { seq, call, html }) => {
  if (isNext(seq)) document.getElementById(`result-${call}`)?.replaceChildren(parse(html));
});

on("output", (/** @type {{call: number, text: string}} */ { call, text }) => {
  const output = document.querySelector(`#result-${call} .running`);
  if (!output) return;
  const wasAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 20;
  output.textContent = text;
  if (wasAtEnd) output.scrollTop = output.scrollHeight;
});

on("draft", (/** @type {draft.More} */ more) => {
  draft.extend(more);
  if (more.settled || more.rest || more.thinking) setQuietFor(0);
  showActivity(more.activity, more.retryInMs);
});

const markRead = () => post(`${here}/read?through=${lastSeq}`).catch(() => {});

function keepCopy() {
  if (keptSeq !== lastSeq) keepPage(here);
  keptSeq = lastSeq;
}

// It comes whenever the page has caught up.
on("state", (/** @type {{state: string, title: string, unread: boolean, quietMs: number}} */ { state, title, unread, quietMs }) => {
  foldSteps();
  // A Stop whose answer was lost must not pass for the Stop of a later turn.
  if (chat.dataset.state !== state) renewKey(one("#stop", HTMLFormElement));
  chat.dataset.state = state;
  setQuietFor(quietMs);
  element("#title").textContent = title;
  document.title = `${title} · Ingle`;
  box.placeholder = state === "working" ? "Steer it" : hint;
  readAnswerIfSpoken();
  if (unread) whenLooking(markRead);
  if (state !== "working") draft.drop();
  if (seenSeq !== undefined) toAnswerAfter(seenSeq);
  seenSeq = undefined;
  if (state !== "working") keepCopy();
});

on("hello", () => {
  showActivity("", null);
  if (keptSeq) watchTop();
  void navigator.serviceWorker?.ready.then(async (worker) => {
    for (const shown of (await worker.getNotifications?.()) ?? []) if (shown.tag.startsWith(chat.dataset.id ?? "")) shown.close();
  });
});

on("gone", () => location.replace(moveDraftToAgent() ?? "/"));

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return;
  seenSeq ??= lastSeq;
  keepCopy();
});
form.addEventListener("sent", toEnd);
