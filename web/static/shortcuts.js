// The keyboard, on a device that has one. A control's keys are in its `aria-keyshortcuts`, and `?` lists those of the page.

import { make } from "./dom.js";

const ROWS = "main :is(.rows, .roster) a, main .step-line, main .tool > summary";
const EVERYWHERE = [
  ["j, k", "The next and the previous row or step"],
  ["Alt+↓, Alt+↑", "The next and the previous agent"],
  ["Escape", "Leave a field, or close what is open"],
  ["Shift+Escape", "Leave the terminal"],
];

/** @param {Element} control */
const isShown = (control) => control.getClientRects().length > 0;

/** A closed menu's links count too. Of several with one key, such as each reply's Copy, the last counts. */
function controlsByKey() {
  /** @type {Map<string, HTMLElement>} */
  const controls = new Map();
  for (const control of document.querySelectorAll("[aria-keyshortcuts]")) {
    if (!(control instanceof HTMLElement && (isShown(control) || control.closest(".menu")))) continue;
    for (const key of control.getAttribute("aria-keyshortcuts")?.split(" ").filter(Boolean) ?? []) controls.set(key, control);
  }
  return controls;
}

/**
 * @param {string} selector
 * @param {number} step
 * @param {(item: Element) => boolean} isPresent
 */
function neighbour(selector, step, isPresent) {
  const all = [...document.querySelectorAll(selector)].filter(isShown);
  const place = all.findIndex(isPresent);
  return /** @type {HTMLElement | undefined} */ (place < 0 ? all.at(step > 0 ? 0 : -1) : all[place + step]);
}

function showHelp() {
  const own = [...controlsByKey()].map(([key, control]) => [key.replace("Control", "Ctrl"), control.ariaLabel ?? control.textContent ?? ""]);
  const rows = [...own, ...EVERYWHERE].flatMap(([keys, words]) => [make("dt", {}, make("kbd", {}, keys)), make("dd", {}, words)]);
  const close = make("form", { method: "dialog" }, make("button", { className: "button" }, "Close"));
  const help = make("dialog", { className: "card help", ariaLabel: "Keys" }, make("h2", {}, "Keys"), make("dl", { className: "facts" }, ...rows), close);
  help.addEventListener("close", () => help.remove());
  document.body.append(help);
  help.showModal();
}

/**
 * Returns whether the key did anything.
 * @param {KeyboardEvent} event
 */
function press({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  const field = target instanceof HTMLElement && target.matches("textarea, select, input:not([type=file], [type=checkbox], [type=radio])") ? target : null;
  // A terminal and a remote screen need every key for themselves.
  if (field?.id === "keyboard" && !(key === "Escape" && shiftKey)) return false;
  if (key === "Escape") {
    field?.blur();
    document.querySelector(".menu[open]")?.removeAttribute("open");
    return Boolean(field);
  }
  if (altKey && (key === "ArrowDown" || key === "ArrowUp") && !field?.matches("select")) {
    neighbour("#pane .roster a", key === "ArrowDown" ? 1 : -1, (link) => link.hasAttribute("aria-current"))?.click();
    return true;
  }
  const hasControl = ctrlKey || metaKey;
  if (altKey || (field && !hasControl)) return false;
  const name = hasControl ? `Control+${key}` : key;
  const control = controlsByKey().get(name);
  if (control instanceof HTMLTextAreaElement) control.focus();
  else if (control) control.click();
  else if (name === "j" || name === "k") neighbour(ROWS, name === "j" ? 1 : -1, (row) => row === document.activeElement)?.focus();
  else if (name === "?") showHelp();
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
  if (press(event)) event.preventDefault();
});

// In a conversation, typing is writing a message.
if (!location.hash.startsWith("#event-")) /** @type {HTMLElement | null} */ (document.querySelector("#composer textarea"))?.focus({ preventScroll: true });
