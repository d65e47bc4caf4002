// Messages that have been written and not yet acknowledged. They are kept on the device, and sent in order from whichever
// page is open. Each has a key, so one that is sent twice is stored once.

import { isUnsaved, keep, keptUnder } from "./database.js";
import { make } from "./dom.js";
import { greet } from "./kept.js";
import { Failure, UNREACHABLE, post, wordsOf } from "./net.js";
import { on } from "./stream.js";

/**
 * @typedef {object} Attachment
 * @property {File} file
 * @property {Blob} [preview] A smaller picture, to show in the conversation.
 * @property {string} [uploadedAs]
 *
 * @typedef {object} Letter
 * @property {string} key It begins with the time, so keys are in order.
 * @property {string} to The path of a conversation, or of an agent to begin one with.
 * @property {string} agent That agent's path.
 * @property {string} text
 * @property {Attachment[]} attachments
 * @property {string} [refusal] Why the server will not take it.
 */

const RETRY_MS = 5_000;
const place = document.getElementById("outbox");

/** Set by the page, for letters that are addressed to it. */
export const hooks = {
  /** @type {(conversation: string) => void} */
  delivered: () => {},
  /** @type {((letter: Letter) => void) | undefined} */
  edit: undefined,
};

/** Delivered from this page, and shown until the stream brings them back. @type {Letter[]} */
const inFlight = [];
let status = "Sending…";
let isStuck = false;
let lastTime = 0;
let timer = 0;
/** @type {Promise<unknown>} */
let flushing = Promise.resolve();

/** @returns {Promise<Letter[]>} */
export const unsent = () => keptUnder("outbox ");
const store = (/** @type {Letter} */ letter) => keep(`outbox ${letter.key}`, letter);
const discard = (/** @type {Letter} */ letter) => keep(`outbox ${letter.key}`, undefined);

/**
 * Resolves when it is kept: on the device or, if the device's database is out of use, in this page.
 * @param {Omit<Letter, "key">} letter
 */
export async function enqueue(letter) {
  lastTime = Math.max(Date.now(), lastTime + 1);
  await store({ ...letter, key: [lastTime, ...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("-") });
  await showOutbox();
  void flush();
}

export function flush() {
  const run = async () => void (await (navigator.locks?.request("outbox", sendAll) ?? sendAll()));
  flushing = flushing.then(run, run);
  return flushing;
}

async function sendAll() {
  clearTimeout(timer);
  for (let letter; (letter = (await unsent()).find(({ refusal }) => !refusal)); await showOutbox()) {
    try {
      await greet();
      // Greeting drops the letters of whoever was signed in before.
      if ((await unsent()).length > 0) await send(letter);
      [status, isStuck] = ["Sending…", false];
    } catch (error) {
      if (error instanceof Failure && error.mayPass) {
        [status, isStuck] = [error.message === UNREACHABLE ? "Waiting for a connection" : error.message, true];
        timer = setTimeout(flush, RETRY_MS);
        break;
      }
      await store({ ...letter, refusal: wordsOf(error) });
    }
  }
  await showOutbox();
}

/** @param {Letter} letter */
async function send(letter) {
  const fields = new URLSearchParams({ text: letter.text, key: letter.key });
  for (const attachment of letter.attachments) {
    attachment.uploadedAs ??= await upload(letter, attachment);
    await store(letter);
    fields.append("file", attachment.uploadedAs);
  }
  const conversation = `/conversations/${JSON.parse((await post(letter.to, fields)).response).conversation}`;
  // What was written after the first message of a conversation follows it there.
  const followers = letter.to === conversation ? [] : (await unsent()).filter(({ to, key }) => to === letter.to && key !== letter.key);
  for (const follower of followers) await store({ ...follower, to: conversation });
  await discard(letter);
  if (letter.to !== location.pathname) return;
  inFlight.push(letter);
  hooks.delivered(conversation);
}

/**
 * @param {Letter} letter
 * @param {Attachment} attachment
 * @returns {Promise<string>}
 */
async function upload({ agent }, { file, preview }) {
  const showProgress = (/** @type {number} */ fraction) => {
    status = `Sending ${file.name}: ${Math.round(fraction * 100)}%`;
    place?.querySelector(".meta")?.replaceChildren(status);
  };
  const { name } = JSON.parse((await post(`${agent}/uploads?${new URLSearchParams({ name: file.name })}`, file, showProgress)).response);
  if (preview) await post(`${agent}/uploads?${new URLSearchParams({ name, preview: "true" })}`, preview);
  return name;
}

/** A conversation shows its own. The home page shows all that are in trouble, since theirs may be gone. */
async function showOutbox() {
  if (!place) return;
  const all = new Map([...inFlight, ...(await unsent())].map((letter) => [letter.key, letter]));
  const isHere = (/** @type {Letter} */ { to, refusal }) => to === location.pathname || ((refusal || isStuck) && location.pathname === "/");
  const waiting = [...all.values()].filter((letter) => isHere(letter) && !document.querySelector(`[data-key="${letter.key}"]`));
  place.replaceChildren(...waiting.map(bubble));
}

/** @param {Letter} letter */
function bubble(letter) {
  const words = [...letter.attachments.map(({ file }) => file.name), letter.text].filter(Boolean).join("\n");
  const shown = make("div", { className: "sent unsent" }, make("p", { className: letter.text.startsWith("!") ? "message mono" : "message", dir: "auto" }, words));
  shown.dataset.awaits = letter.key;
  const button = (/** @type {string} */ label, /** @type {(taken: Letter) => unknown} */ then) =>
    make("button", { className: "button quiet small", onclick: () => takeBack(letter, then) }, label);
  const buttons = letter.refusal || isStuck ? [...(hooks.edit ? [button("Edit", hooks.edit)] : []), button("Discard", () => {})] : [];
  if (letter.refusal) shown.append(make("p", { className: "alert" }, `Not sent. ${letter.refusal}`));
  if (isStuck && isUnsaved(`outbox ${letter.key}`)) {
    shown.append(make("p", { className: "alert" }, "This device could not save the message. Stay on this page until it is sent."));
  }
  shown.append(make("div", { className: "buttons" }, make("p", { className: "meta" }, letter.refusal ? "" : status), ...buttons));
  return shown;
}

/**
 * After any try that is under way, which may yet deliver it.
 * @param {Letter} letter
 * @param {(taken: Letter) => unknown} then
 */
function takeBack(letter, then) {
  flushing = flushing.then(async () => {
    if ((await unsent()).some(({ key }) => key === letter.key)) await discard(letter).then(() => then(letter));
    await showOutbox();
  });
}

void showOutbox();
on("hello", flush);
addEventListener("online", flush);
document.addEventListener("visibilitychange", () => document.hidden || flush());
