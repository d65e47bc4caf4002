// A lease's page: the picture of its browser, and the user's hands on it.

import { element, make, one } from "./dom.js";
import { NAMED_KEYS, connectScreen, end, isDriving, keyboard, picture, showDriver } from "./remote.js";
import { on } from "./stream.js";
import { readKeys } from "./typing.js";

/**
 * @typedef {{number: number, title: string, url: string, is_loading: boolean}} Tab
 * @typedef {{driver: string, viewport: {width: number, height: number}, tabs: Tab[], dialog: {kind: string, message: string} | null, trouble: string | null}} State
 */

const { wayBack = "/" } = element("#takeover").dataset;
const address = one("#address", HTMLInputElement);
const tabs = one("#tabs select", HTMLSelectElement);
const answer = one("#dialog input", HTMLInputElement);
const [stage, dialog, options] = ["#stage", "#dialog", "#options"].map(element);
let viewport = { width: picture.width, height: picture.height };
let wantsControl = location.hash === "#take-over";
let hasFitted = false;

const send = connectScreen(
  () => viewport,
  (inputs, focus) => {
    const last = inputs.at(-1);
    const isATap = last?.kind === "tap" || last?.kind === "hold";
    if (isATap || last?.key?.endsWith("Tab")) followFocus(JSON.parse(focus), isATap);
    if (inputs.some(({ kind }) => kind === "hand_back")) location.replace(wayBack);
  },
);

/**
 * @param {{wants_keyboard: boolean, is_password: boolean, options: string[], chosen: number}} focus
 * @param {boolean} isAfterATap
 */
function followFocus({ wants_keyboard, is_password, options: labels, chosen }, isAfterATap) {
  // So that the phone's keyboard does not learn it.
  keyboard.type = is_password ? "password" : "text";
  if (wants_keyboard || matchMedia("(pointer: fine)").matches) keyboard.focus();
  else if (isAfterATap) keyboard.blur();
  const choose = (/** @type {number} */ option) => {
    options.hidden = true;
    send({ kind: "choose", option });
  };
  const row = (/** @type {string} */ label, /** @type {number} */ place) =>
    make("li", {}, make("button", { className: "row", ariaCurrent: String(place === chosen), onclick: () => choose(place) }, label || "–"));
  options.replaceChildren(...labels.map(row));
  options.hidden = labels.length === 0;
}

/** The page is laid out for the room that it has here. */
function takeOver() {
  hasFitted = true;
  if (history.state !== "in control") history.pushState("in control", "", location.pathname);
  send({ kind: "take_over", viewport: { width: stage.clientWidth, height: stage.clientHeight } });
}

// What the server shows

on("state", (/** @type {State} */ state) => {
  const front = state.tabs.at(-1);
  hasFitted &&= document.body.dataset.driver === state.driver;
  showDriver(state.driver);
  viewport = state.viewport;
  address.readOnly = !isDriving();
  address.classList.toggle("loading", front?.is_loading ?? false);
  if (document.activeElement !== address) address.value = front?.url.replace(/^https:\/\//, "") ?? "";
  element("#tabs").hidden = state.tabs.length < 2;
  tabs.replaceChildren(...state.tabs.map((tab) => new Option(tab.title || tab.url || "Blank", String(tab.number), false, tab === front)));
  element("#trouble").textContent = state.trouble ?? "";
  dialog.hidden = !state.dialog || !isDriving();
  element("#dialog p").textContent = state.dialog?.message || "Leave this page?";
  answer.hidden = state.dialog?.kind !== "prompt";
  if (wantsControl) history.replaceState(null, "", location.pathname);
  if (wantsControl || (isDriving() && !hasFitted)) takeOver();
  wantsControl = false;
});

/** @param {string} why */
function close(why) {
  end(why);
  dialog.hidden = options.hidden = true;
}
on("ended", ({ why }) => close(`The lease has ended: ${why}.`));
on("gone", () => close("The lease has ended."));

// What the user does

element("#take-over").addEventListener("click", takeOver);

// Whoever goes back has finished, and the agent must not stay locked out. Taking over adds an entry to the history, so that
// the phone's own Back comes here first.
element(".back").addEventListener("click", (event) => {
  if (!isDriving()) return;
  event.preventDefault();
  send({ kind: "hand_back" });
});
addEventListener("popstate", () => (isDriving() ? send({ kind: "hand_back" }) : history.back()));

let resizing = 0;
new ResizeObserver(() => {
  clearTimeout(resizing);
  resizing = setTimeout(() => isDriving() && takeOver(), 100);
}).observe(stage);

readKeys(keyboard, (key) => send([...key].length > 1 ? { kind: "key", key } : { kind: "text", text: key }));
keyboard.addEventListener("keydown", (event) => {
  const isSelectAll = (event.ctrlKey || event.metaKey) && event.key === "a";
  if (event.isComposing || !(isSelectAll || NAMED_KEYS.test(event.key))) return;
  event.preventDefault();
  send({ kind: "key", key: isSelectAll ? "Control+a" : event.shiftKey && event.key !== "Delete" ? `Shift+${event.key}` : event.key });
});

const place = element("#place");
place.addEventListener("submit", (event) => {
  event.preventDefault();
  if (address.value.trim()) send({ kind: "open", url: address.value });
  address.blur();
});
place.addEventListener("click", ({ target }) => {
  const kind = target instanceof Element ? target.closest("button")?.value : null;
  if (kind === "keyboard") keyboard.focus();
  else if (kind) send({ kind });
});
address.addEventListener("focus", () => address.select());

tabs.addEventListener("change", () => send({ kind: "show_tab", number: Number(tabs.value) }));
element("#tabs button").addEventListener("click", () => send({ kind: "close_tab", number: Number(tabs.value) }));
element("#dialog [value=dismiss]").addEventListener("click", () => send({ kind: "dialog", accept: false }));
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  send({ kind: "dialog", accept: true, text: answer.value });
  answer.value = "";
});
