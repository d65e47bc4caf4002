// A conversation's replies, read aloud by the device.

import { element } from "./dom.js";
import { SPOKEN } from "./outbox.js";

const events = element("#events");
const speech = /** @type {SpeechSynthesis | undefined} */ (window.speechSynthesis);

/** The replies that have been read in answer to a spoken message. @type {Set<string>} */
const read = new Set();
/** The button of the turn that is being read. @type {HTMLElement | undefined} */
let playing;

/**
 * A reply's sentences, without its code. Browsers stall in a long utterance.
 * @param {Element} reply
 */
function sentencesOf(reply) {
  const prose = /** @type {Element | undefined} */ (reply.querySelector(".prose")?.cloneNode(true));
  for (const code of prose?.querySelectorAll("pre") ?? []) code.remove();
  for (const block of prose?.querySelectorAll("p, li, tr, h1, h2, h3, h4, h5, h6") ?? []) block.append("\n");
  for (const cell of prose?.querySelectorAll("th, td") ?? []) cell.append(", ");
  return (prose?.textContent ?? "").split(/(?<=[.!?])\s+|(?<=[。！？])|\n/).map((one) => one.trim()).filter(Boolean);
}

/** @param {HTMLElement | undefined} button */
function showPlaying(button) {
  if (playing) playing.ariaLabel = "Read aloud";
  playing = button;
  if (playing) playing.ariaLabel = "Stop reading";
}

/** @param {Element[]} replies */
function speak(replies) {
  // The page's own language is English, which would be the wrong voice for most of its readers' replies.
  const utterances = replies.flatMap(sentencesOf).map((text) => Object.assign(new SpeechSynthesisUtterance(text), { lang: navigator.language }));
  for (const utterance of utterances) {
    utterance.onend = utterance.onerror = () => speech?.pending || speech?.speaking || showPlaying(undefined);
    speech?.speak(utterance);
  }
}

/** Reads what is new in the answer to a message that was spoken on this device. */
export function readAnswerIfSpoken() {
  const key = sessionStorage.getItem(SPOKEN);
  if (!key || !speech || document.hidden) return;
  for (let next = events.querySelector(`[data-key="${CSS.escape(key)}"]`); next; next = next.nextElementSibling) {
    if (next.matches(".reply[id^=event-]") && !read.has(next.id)) {
      read.add(next.id);
      speak([next]);
    }
    if (next.matches(".turn-end")) {
      sessionStorage.removeItem(SPOKEN);
      if (speech.speaking || speech.pending) showPlaying(/** @type {HTMLElement} */ (next.querySelector(".read-aloud")));
      return;
    }
  }
}

/**
 * A turn's replies, but for those that are folded away with its steps.
 * @param {Element} button At the turn's end.
 */
export function repliesBefore(button) {
  const replies = [];
  let earlier = button.closest(".turn-end")?.previousElementSibling;
  for (; earlier && !earlier.matches(".turn-end"); earlier = earlier.previousElementSibling) {
    if (earlier.matches(".reply:not([hidden])")) replies.unshift(earlier);
  }
  return replies;
}

/** @param {HTMLElement} button */
function toggle(button) {
  const wasPlaying = playing === button;
  if (speech?.speaking || speech?.pending) speech.cancel();
  showPlaying(wasPlaying ? undefined : button);
  if (!wasPlaying) speak(repliesBefore(button));
}

events.classList.toggle("speaks", Boolean(speech));
events.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest(".read-aloud");
  if (button instanceof HTMLElement) toggle(button);
});
addEventListener("pagehide", () => speech?.cancel());
