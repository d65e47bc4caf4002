// What every part of a conversation has: folded steps, pictures and recordings, and copying and sharing a reply.

import { copy } from "./clipboard.js";
import { element, one } from "./dom.js";
import { repliesBefore } from "./listening.js";
import "./media.js";
import { attempt } from "./net.js";
import "./steps.js";

const events = element("#events");
events.classList.toggle("shares", "share" in navigator);

/**
 * The Markdown of a turn's answer.
 * @param {Element} button At the turn's end.
 */
const answerAbove = (button) => repliesBefore(button).map((reply) => reply.getAttribute("data-source")?.trim()).filter(Boolean).join("\n\n");

/** @param {Element} button */
async function copyAnswer(button) {
  await copy(answerAbove(button));
  button.classList.add("done");
  setTimeout(() => button.classList.remove("done"), 1500);
}

/** @param {Element} button */
async function shareAnswer(button) {
  try {
    await navigator.share({ text: answerAbove(button) });
  } catch (error) {
    // The user has closed the sheet, or has tapped twice.
    if (!(error instanceof DOMException && ["AbortError", "InvalidStateError"].includes(error.name))) throw error;
  }
}

events.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest(".copy-reply, .share-reply");
  if (button) void attempt(() => (button.matches(".copy-reply") ? copyAnswer(button) : shareAnswer(button)));
});

// Back leads to the list that the reader came from.
const from = new URL(document.referrer || location.href);
if (from.origin === location.origin && /^\/(search|agents\/[^/]+)$/.test(from.pathname)) one(".back", HTMLAnchorElement).href = from.href;
