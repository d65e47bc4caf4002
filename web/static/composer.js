// The message box. It grows with its text, and keeps that until the outbox has it.

import { attach, attachments, detach } from "./attachments.js";
import { one } from "./dom.js";
import { attempt } from "./net.js";
import { enqueue, hooks } from "./outbox.js";

const WAKE_EVERY_MS = 30_000;

export const form = one("#composer", HTMLFormElement);
export const box = one("#composer textarea", HTMLTextAreaElement);
const picker = one("#composer [type=file]", HTMLInputElement);
const agent = form.dataset.agent ?? "";
/** By the agent's id, because it can be renamed. */
const agentsDraftKey = `draft ${form.dataset.agentId}`;
let draftKey = location.pathname.startsWith("/agents/") ? agentsDraftKey : `draft ${location.pathname}`;

function resize() {
  // Its wrapper holds the height meanwhile, or the conversation above would be scrolled by the measuring.
  const wrapper = /** @type {HTMLElement} */ (box.parentElement);
  wrapper.style.minHeight = `${wrapper.offsetHeight}px`;
  box.style.height = "0";
  box.style.height = `${box.scrollHeight + box.offsetHeight - box.clientHeight}px`;
  wrapper.style.minHeight = "";
}

/** A harness's slash commands are offered while one is being typed. */
function offerCommands() {
  const list = form.querySelector("#commands");
  if (!(list instanceof HTMLElement)) return;
  const typed = box.value.toLowerCase();
  for (const button of list.querySelectorAll("button")) button.hidden = !(typed && button.value.toLowerCase().startsWith(typed));
  list.hidden = !list.querySelector("button:not([hidden])");
}

form.querySelector("#commands")?.addEventListener("click", ({ target }) => {
  const command = target instanceof Element && target.closest("button");
  if (!command) return;
  box.value = `${command.value} `;
  changed();
  box.focus();
});

function changed() {
  resize();
  offerCommands();
  if (box.value) localStorage.setItem(draftKey, box.value);
  else localStorage.removeItem(draftKey);
}

/**
 * Adds to what is there.
 * @param {string} text
 * @param {File[]} files
 */
export function compose(text, files) {
  box.value = [box.value, text].filter(Boolean).join("\n");
  changed();
  return attach(files);
}

/**
 * What has been typed, and what is typed from now on, is kept under another key.
 * @param {string} key
 */
function moveDraft(key) {
  localStorage.removeItem(draftKey);
  box.value = [localStorage.getItem(key), box.value].filter(Boolean).join("\n");
  draftKey = key;
  changed();
}

/** For when the conversation has been deleted. Returns the agent's path, if there was a draft. */
export function moveDraftToAgent() {
  if (!box.value) return null;
  moveDraft(agentsDraftKey);
  return agent;
}

/**
 * Goes to the conversation that a message has reached, and takes along what has been typed since.
 * @param {string} conversation Its path.
 */
export function followMessage(conversation) {
  if (draftKey !== `draft ${conversation}`) moveDraft(`draft ${conversation}`);
  location.assign(conversation);
}

hooks.edit = (letter) => void compose(letter.text, letter.attachments.map(({ file }) => file));

box.value ||= localStorage.getItem(draftKey) ?? "";
changed();
box.addEventListener("input", changed);
addEventListener("storage", ({ key, newValue }) => {
  if (key !== draftKey) return;
  box.value = newValue ?? "";
  resize();
});
form.addEventListener("change", () => (box.required = !form.querySelector("#attached li")));

picker.addEventListener("change", () => {
  void attach([...(picker.files ?? [])]);
  picker.value = "";
});
box.addEventListener("paste", ({ clipboardData }) => clipboardData?.types.includes("text/plain") || attach([...(clipboardData?.files ?? [])]));
addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  void attach([...event.dataTransfer.files]);
});

// The machine wakes while the message is being typed. If this fails, sending the message wakes it.
let wokenAt = -Infinity;
box.addEventListener("input", ({ timeStamp }) => {
  if (timeStamp - wokenAt < WAKE_EVERY_MS) return;
  wokenAt = timeStamp;
  navigator.sendBeacon(`${agent}/machine/wake`);
});

// On a phone, Enter is the only way to a new line.
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  send();
});

// The keyboard stays up for the next message.
const button = one("#composer .send", HTMLButtonElement);
button.addEventListener("mousedown", (event) => event.preventDefault());
button.addEventListener("click", (event) => {
  event.preventDefault();
  send();
});

/** Messages join the outbox one at a time, so that a second tap sends no file twice. */
let sending = Promise.resolve();

function send() {
  // An iPhone lets a page speak only once it has done so during a tap.
  if (form.querySelector("#attached .recording")) window.speechSynthesis?.speak(new SpeechSynthesisUtterance(""));
  const text = box.value;
  box.value = "";
  const store = async () => {
    const files = await attachments();
    if (!text.trim() && files.length === 0) return;
    await enqueue({ to: location.pathname, agent, text: text.trim(), attachments: files }).catch((error) => {
      box.value = text + box.value;
      throw error;
    });
    form.dispatchEvent(new Event("sent"));
    await detach(files);
  };
  sending = sending.then(() => attempt(store)).then(changed);
}
