// Keeps a conversation's page in step with the server.
//
// Every `html` here was rendered and escaped by the server. Anything else is set as text.

import { showApprovals } from "./approvals.js";
import { composer, post, reportFailure } from "./composer.js";
import { one } from "./dom.js";
import { follow } from "./stream.js";

/**
 * More of the reply that is being written: `settled` and `thinking` are added to what is there, and `rest` replaces
 * the last `rest`. If `fresh`, the reply has started again.
 * @typedef {{kind: "draft", fresh: boolean, settled: string, rest: string, thinking: string, activity: string}} Draft
 *
 * @typedef {Draft
 *   | {kind: "event", seq: number, html: string, replacesDraft: boolean}
 *   | {kind: "result", seq: number, call: number, html: string}
 *   | {kind: "output", call: number, text: string}
 *   | {kind: "approvals", html: string}
 *   | {kind: "state", state: string}
 *   | {kind: "heartbeat"}} Message
 */

const element = (/** @type {string} */ selector) => one(selector, HTMLElement);
const chat = element("#chat");
const draft = {
  fold: element("#draft .thinking"),
  thinking: element("#thinking"),
  settled: element("#settled"),
  rest: element("#rest"),
  activity: element("#activity"),
};
let lastSeq = Number(chat.dataset.seq);

function clearDraft() {
  for (const part of [draft.thinking, draft.settled, draft.rest, draft.activity]) part.replaceChildren();
  draft.fold.hidden = true;
}

/** @param {Draft} more */
function extendDraft({ fresh, settled, rest, thinking, activity }) {
  if (fresh) clearDraft();
  draft.settled.insertAdjacentHTML("beforeend", settled);
  draft.rest.innerHTML = rest;
  draft.activity.textContent = activity;
  if (thinking) {
    draft.thinking.append(thinking);
    draft.fold.hidden = false;
  }
}

/** @param {Message} message */
function apply(message) {
  if ("seq" in message) lastSeq = message.seq;
  switch (message.kind) {
    case "event":
      if (message.replacesDraft) clearDraft();
      element("#events").insertAdjacentHTML("beforeend", message.html);
      break;
    case "result": {
      const slot = document.getElementById(`result-${message.call}`);
      if (slot) slot.innerHTML = message.html;
      break;
    }
    case "output":
      document.querySelector(`#result-${message.call} .running`)?.replaceChildren(message.text);
      break;
    case "draft":
      extendDraft(message);
      break;
    case "approvals":
      showApprovals(message.html);
      break;
    case "state":
      chat.dataset.state = message.state;
      break;
  }
}

const page = document.documentElement;
const scrollToEnd = () => scrollTo(0, page.scrollHeight);

/**
 * Makes a change, and stays at the end of the page if the reader was there.
 * @param {() => void} change
 */
function keepingPlace(change) {
  const wasAtEnd = page.scrollHeight - scrollY - innerHeight < 60;
  change();
  if (wasAtEnd) scrollToEnd();
}

history.scrollRestoration = "manual";
scrollToEnd();

follow({
  url: () => `/conversations/${chat.dataset.id}/stream?after=${lastSeq}`,
  onMessage: (/** @type {Message} */ message) => keepingPlace(() => apply(message)),
  onConnection: (isConnected) =>
    keepingPlace(() => {
      element("#offline").hidden = isConnected;
      // A new connection sends the reply so far, whole.
      if (isConnected) clearDraft();
    }),
});

composer((form) => post(form).then(scrollToEnd));

const stop = one("#stop", HTMLFormElement);
stop.addEventListener("submit", (event) => {
  event.preventDefault();
  void reportFailure(() => post(stop));
});
