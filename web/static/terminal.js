// The terminal's page: its connection, its size and its keyboards.

import { element, one } from "./dom.js";
import { spell } from "./keys.js";
import { attempt, post } from "./net.js";
import { draw, measure, toFoot, view } from "./screen.js";
import { connect, follow, on } from "./stream.js";
import { readZoom } from "./terminal-zoom.js";
import { readKeys } from "./typing.js";

/** Keys that have waited longer than this for a connection are dropped: the screen may have changed meanwhile. */
const STALE_MS = 5_000;

const url = element("#terminal").dataset.url ?? "";
const keyboard = one("#keyboard", HTMLTextAreaElement);
const status = element("#status");
const ended = element("#ended");
const agent = status.textContent ?? "";
let modes = { rows: 0, columns: 0, application_cursor: false, bracketed_paste: false };
let isOpen = false;

follow(() => (ended.hidden ? `${url}/stream?${new URLSearchParams(Object.entries(measure()).map(([name, length]) => [name, String(length)]))}` : null));
status.textContent = "Starting…";

on("screen", (/** @type {import("./screen.js").Changes} */ changes) => {
  draw((modes = changes));
  status.textContent = agent;
  isOpen = true;
  if (changes.is_first && Date.now() - typedAt > STALE_MS) unsent = "";
  if (changes.is_first) void flush();
});
on("lost", () => {
  isOpen = false;
  status.textContent = ended.hidden ? "Reconnecting…" : agent;
});

/** @param {string} why */
function end(why) {
  element("#why").textContent = why;
  ended.hidden = false;
  isOpen = false;
  unsent = "";
}
on("ended", () => end("The shell has ended."));
on("error", ({ detail }) => end(detail));
element("#restart").addEventListener("click", () => {
  ended.hidden = true;
  void connect();
});

// Keys go one request at a time, so they arrive in order. Those in a request that failed are not sent again.

let unsent = "";
let typedAt = 0;
let isResized = false;
let isSending = false;

async function flush() {
  if (isSending) return;
  isSending = true;
  while (isOpen && (unsent || isResized)) {
    const typed = { text: unsent, window: isResized ? measure() : null };
    [unsent, isResized] = ["", false];
    await attempt(() => post(url, typed));
  }
  isSending = false;
}

/** @param {string} text */
function type(text) {
  if (!unsent) typedAt = Date.now();
  unsent += text;
  // Another device may have given it another size. Whoever types has theirs.
  const { rows, columns } = measure();
  isResized ||= rows !== modes.rows || columns !== modes.columns;
  toFoot();
  void flush();
}

let resizing = 0;
function resize() {
  toFoot();
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    isResized = true;
    void flush();
  }, 100);
}
new ResizeObserver(resize).observe(view);
readZoom(resize);

// Ctrl and Alt in the row of keys hold for the next key.

const latches = ["Control", "Alt"].map((key) => element(`#keys [value=${key}]`));

/**
 * Returns whether the terminal has that key.
 * @param {string} key
 * @param {{ctrlKey?: boolean, altKey?: boolean, shiftKey?: boolean}} [held]
 */
function press(key, { ctrlKey = false, altKey = false, shiftKey = false } = {}) {
  const [control, alt] = latches.map((latch) => latch.getAttribute("aria-pressed") === "true");
  const text = spell(key, { ctrlKey: ctrlKey || control, altKey: altKey || alt, shiftKey }, modes.application_cursor);
  if (text === null) return false;
  for (const latch of latches) latch.setAttribute("aria-pressed", "false");
  type(text);
  return true;
}

/** @param {string} text */
function paste(text) {
  const plain = text.replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
  type(modes.bracketed_paste ? `\x1b[200~${plain}\x1b[201~` : plain);
}

readKeys(keyboard, press);

keyboard.addEventListener("keydown", (event) => {
  const isText = [...event.key].length === 1 && (!(event.ctrlKey || event.altKey) || event.getModifierState("AltGraph") || event.key > "~");
  const isBrowsers = event.metaKey || (event.ctrlKey && event.shiftKey) || (event.key === "Tab" && event.ctrlKey) || (event.key === "Escape" && event.shiftKey);
  if (!isText && !isBrowsers && !event.isComposing && press(event.key, event)) event.preventDefault();
});

keyboard.addEventListener("paste", (event) => {
  event.preventDefault();
  paste(event.clipboardData?.getData("text/plain") ?? "");
});

const keys = element("#keys");
keys.addEventListener("mousedown", (event) => event.preventDefault());
keys.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (latches.includes(target)) {
    target.setAttribute("aria-pressed", String(target.getAttribute("aria-pressed") !== "true"));
    keyboard.focus();
  } else if (target.value !== "Paste") press(target.value);
  else void attempt(async () => paste((await navigator.clipboard?.readText()) ?? prompt("Text to paste") ?? ""));
});

view.addEventListener("click", () => getSelection()?.toString() || keyboard.focus());
if (matchMedia("(pointer: fine)").matches) keyboard.focus();
