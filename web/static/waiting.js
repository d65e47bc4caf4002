// The line under a conversation that says what its turn is waiting for, and for how long.

import { element } from "./dom.js";

/** A wait shorter than this is not worth a word. */
const NOTICEABLE_MS = 3_000;

const chat = element("#chat");
/** What the server says is going on. A screen reader hears of it. */
const activity = element("#activity");
/** What the page can tell by itself, and the time. It changes every second, so nobody is told of it. */
const waiting = element("#waiting");

let words = "";
/** When the model is next tried, after a failure. @type {number | null} */
let retryAt = null;
/** When the turn last did anything. */
let since = performance.now();

/** @param {number} milliseconds */
function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/** @param {string} selector */
const countInThisTurn = (selector) => chat.querySelectorAll(`#events > ${selector}:not(:has(~ .turn-end))`).length;

function waitingFor() {
  if (chat.querySelector("#approvals .approval")) return "Waiting for your answer";
  if (chat.querySelector("#approvals .waiting")) return "Waiting for an answer";
  if (!chat.dataset.model && chat.dataset.state === "waiting") return "Waiting to be given a model";
  if (chat.querySelector(".running")) return "Waiting for the command to finish";
  if (countInThisTurn(".task") > countInThisTurn(".reported")) return "Waiting for its sub-tasks";
  return `Waiting for ${chat.dataset.model ?? "the machine"}`;
}

function show() {
  const secondsLeft = Math.ceil(((retryAt ?? 0) - performance.now()) / 1000);
  const text = retryAt === null ? words : words.replace(/ in \d+ s/, secondsLeft > 0 ? ` in ${secondsLeft} s` : "");
  // A screen reader is not to hear every second.
  activity.ariaLive = secondsLeft > 0 && activity.textContent?.startsWith("Trying") ? "off" : "polite";
  if (activity.textContent !== text) activity.textContent = text;

  const waited = performance.now() - since;
  const isWorthTelling = chat.dataset.state !== "idle" && retryAt === null && waited > NOTICEABLE_MS;
  const rest = isWorthTelling ? `${words ? "" : waitingFor()} · ${duration(waited)}` : "";
  if (waiting.textContent !== rest) waiting.textContent = rest;
}

/**
 * @param {string} newWords
 * @param {number | null} retryInMs The seconds in the words are counted down.
 */
export function showActivity(newWords, retryInMs) {
  words = newWords;
  retryAt = retryInMs === null ? null : performance.now() + retryInMs;
  show();
}

/** @param {number} milliseconds How long ago the turn last did anything. */
export function setQuietFor(milliseconds) {
  since = performance.now() - milliseconds;
  show();
}

setInterval(() => chat.dataset.state === "idle" || show(), 500);
