// Messages that have been written and not yet acknowledged. They are kept on the device, and sent from whichever page is
// open. Each conversation's go in order, and wait for no other's. Each has a key, so one that is sent twice is stored once.

import { isUnsaved, keep, keptUnder } from "./database.js";
import { make } from "./dom.js";
import { greet } from "./kept.js";
import { Failure, UNREACHABLE, checkReach, isCutOff, post, toast, wordsOf } from "./net.js";
import { on } from "./stream.js";

/**
 * @typedef {object} Attachment
 * @property {File} file
 * @property {Blob} [preview] A smaller picture, to show in the conversation.
 * @property {"waiting" | "transcribed" | "unheard"} [voice] For a recording: whether the message has its words.
 * @property {string} [uploadedAs]
 *
 * @typedef {object} Letter
 * @property {string} key It begins with the time, so keys are in order.
 * @property {string} to The path of a conversation, or of an agent to begin one with.
 * @property {string} agent That agent's path.
 * @property {string} text
 * @property {Attachment[]} attachments
 * @property {boolean} [mayHaveArrived] It has been sent, and no answer has come.
 * @property {string} [refusal] Why the server will not take it.
 * @property {boolean} [isForDeleted] Its conversation has been deleted.
 */

/** In sessionStorage: the key of the last spoken message, until its answer has been read aloud. */
export const SPOKEN = "spoken message";
const RETRY_MS = 5_000;
const DOUBLE_TAP_MS = 600;
const MAY_HAVE_ARRIVED = "This message may have reached the agent already. If it has, it can’t be taken back, and the agent acts on it.";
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
/** The keys of those that were edited or discarded on this page. @type {Set<string>} */
const takenBack = new Set();
/** Why the letters to an address can't be sent just now. @type {Map<string, string>} */
const troubles = new Map();
/** By their letters' keys. @type {Map<string, {progress: string, canceller: AbortController}>} */
const uploads = new Map();
/** The last task for each address. @type {Map<string, Promise<void>>} */
const lanes = new Map();
let lastTime = 0;
let lastTap = { key: "", timeStamp: -Infinity };
let timer = 0;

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

/**
 * Runs `task` when no page of this device is sending to that address.
 * @param {string} to
 * @param {() => Promise<void>} task
 */
function inTurn(to, task) {
  const run = async () => void (await (navigator.locks?.request(`outbox ${to}`, task) ?? task()));
  const turn = (lanes.get(to) ?? Promise.resolve()).then(run, run);
  lanes.set(to, turn);
  return turn;
}

export async function flush() {
  const addresses = new Set((await unsent()).map(({ to }) => to));
  await Promise.all([...addresses].map((to) => inTurn(to, () => sendAll(to))));
  await showOutbox();
}

/** @param {string} address */
async function sendAll(address) {
  for (let letter; (letter = (await unsent()).find(({ to, refusal }) => to === address && !refusal)); await showOutbox()) {
    try {
      await greet();
      // Greeting drops the letters of whoever was signed in before.
      if ((await unsent()).length > 0) await send(letter);
      troubles.delete(address);
    } catch (error) {
      const isCancelled = uploads.get(letter.key)?.canceller.signal.aborted;
      uploads.delete(letter.key);
      if (!isCancelled && error instanceof Failure && error.mayPass) {
        troubles.set(address, error.message === UNREACHABLE ? "Waiting for a connection" : error.message);
        clearTimeout(timer);
        timer = setTimeout(flush, RETRY_MS);
        break;
      }
      const isForDeleted = error instanceof Failure && error.status === 404 && address !== letter.agent;
      await store({ ...letter, mayHaveArrived: false, isForDeleted, refusal: isCancelled ? "You cancelled it." : wordsOf(error) });
    }
  }
  await showOutbox();
}

/** @param {Letter} letter */
async function send(letter) {
  const fields = new URLSearchParams({ text: letter.text, key: letter.key });
  const recordings = letter.attachments.filter(({ voice }) => voice);
  if (recordings.length > 0) {
    fields.set("spoken", String(recordings.every(({ voice }) => voice === "transcribed") && letter.text !== ""));
    sessionStorage.setItem(SPOKEN, letter.key);
  }
  for (const attachment of letter.attachments) {
    attachment.uploadedAs ??= await upload(letter, attachment);
    await store(letter);
    fields.append("file", attachment.uploadedAs);
  }
  if (uploads.delete(letter.key)) await showOutbox();
  await checkReach();
  if (isCutOff()) throw new Failure(UNREACHABLE, true);
  // It is noted first, since the page may be closed before any answer comes.
  if (!letter.mayHaveArrived) await store(Object.assign(letter, { mayHaveArrived: true }));
  const conversation = `/conversations/${JSON.parse((await post(letter.to, fields)).response).conversation}`;
  // What was written after the first message of a conversation follows it there.
  const followers = letter.to === conversation ? [] : (await unsent()).filter(({ to, key }) => to === letter.to && key !== letter.key);
  for (const follower of followers) await store({ ...follower, to: conversation });
  await discard(letter);
  if (followers.length > 0) void flush();
  if (letter.to !== location.pathname) return;
  inFlight.push(letter);
  hooks.delivered(conversation);
}

/**
 * @param {Letter} letter
 * @param {Attachment} attachment
 * @returns {Promise<string>}
 */
async function upload({ agent, key }, { file, preview }) {
  const underWay = { progress: `Sending ${file.name}`, canceller: uploads.get(key)?.canceller ?? new AbortController() };
  uploads.set(key, underWay);
  await showOutbox();
  const showProgress = (/** @type {number} */ fraction) => {
    underWay.progress = `Sending ${file.name}: ${Math.round(fraction * 100)}%`;
    place?.querySelector(`[data-awaits="${key}"] .meta`)?.replaceChildren(underWay.progress);
  };
  const { signal } = underWay.canceller;
  signal.throwIfAborted();
  const { name } = JSON.parse((await post(`${agent}/uploads?${new URLSearchParams({ name: file.name })}`, file, showProgress, signal)).response);
  if (preview) await post(`${agent}/uploads?${new URLSearchParams({ name, preview: "true" })}`, preview);
  signal.throwIfAborted();
  return name;
}

/** A conversation shows its own. The home page shows all that are in trouble, since theirs may be gone. */
async function showOutbox() {
  if (!place) return;
  const all = new Map([...inFlight, ...(await unsent())].map((letter) => [letter.key, letter]));
  const isHere = (/** @type {Letter} */ { to, agent, refusal, isForDeleted }) =>
    location.pathname === "/" ? refusal || troubles.has(to) : location.pathname === to || (isForDeleted && location.pathname === agent);
  const waiting = [...all.values()].filter((letter) => isHere(letter) && !document.querySelector(`[data-key="${letter.key}"]`));
  const bubbles = waiting.map(bubble);
  // Replacing a button would lose a tap that is under way.
  const isUnchanged = bubbles.length === place.children.length && bubbles.every((one, at) => one.isEqualNode(place.children[at]));
  if (!isUnchanged) place.replaceChildren(...bubbles);
}

/** @param {Letter} letter */
function bubble(letter) {
  const words = [...letter.attachments.map(({ file, voice }) => (voice ? "Voice message" : file.name)), letter.text].filter(Boolean).join("\n");
  const shown = make("div", { className: "sent unsent" }, make("p", { className: letter.text.startsWith("!") ? "message mono" : "message", dir: "auto" }, words));
  shown.dataset.awaits = letter.key;
  const button = (/** @type {string} */ label, /** @type {(taken: Letter) => unknown} */ then) =>
    make("button", { className: "button quiet small", onclick: (/** @type {Event} */ tap) => isSecondTap(letter, tap) || takeBack(letter, label, then) }, label);
  const [isStuck, underWay] = [troubles.has(letter.to), uploads.get(letter.key)];
  const buttons = [];
  if (underWay) {
    buttons.push(make("button", { className: "button quiet small", onclick: () => underWay.canceller.abort() }, "Cancel"));
  } else if (letter.refusal || isStuck) {
    if (letter.isForDeleted) buttons.push(button("Send in a new conversation", ({ agent, text, attachments }) => enqueue({ to: agent, agent, text, attachments })));
    if (hooks.edit) buttons.push(button("Edit", hooks.edit));
    buttons.push(button("Discard", () => {}));
  }
  const status = underWay?.progress ?? troubles.get(letter.to) ?? "Sending…";
  if (letter.refusal) shown.append(make("p", { className: "alert" }, `Not sent. ${letter.refusal}`));
  if (isStuck && letter.mayHaveArrived) shown.append(make("p", { className: "alert" }, "No answer came, so it may have arrived."));
  if (isStuck && isUnsaved(`outbox ${letter.key}`)) {
    shown.append(make("p", { className: "alert" }, "This device could not save the message. Stay on this page until it is sent."));
  }
  shown.append(make("div", { className: "buttons" }, make("p", { className: "meta" }, letter.refusal ? "" : status), ...buttons));
  return shown;
}

/**
 * When a message goes, the next one slides under the finger.
 * @param {Letter} letter
 * @param {Event} tap
 */
function isSecondTap({ key }, { timeStamp }) {
  if (key !== lastTap.key && timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS) return true;
  lastTap = { key, timeStamp };
  return false;
}

/**
 * After any try that is under way, which may yet deliver it.
 * @param {Letter} shown
 * @param {string} label Of the button that was tapped.
 * @param {(taken: Letter) => unknown} then
 */
function takeBack({ key, to }, label, then) {
  void inTurn(to, async () => {
    const letter = (await unsent()).find((other) => other.key === key);
    if (!letter) {
      if (!takenBack.has(key)) toast("Too late: that message has been sent.");
    } else if (letter.to !== to) {
      // It has followed the first message into its conversation.
      takeBack(letter, label, then);
    } else if (!letter.mayHaveArrived || confirm(`${MAY_HAVE_ARRIVED} ${label} it all the same?`)) {
      takenBack.add(key);
      await discard(letter);
      then(letter);
    }
    await showOutbox();
  });
}

void showOutbox();
on("hello", flush);
addEventListener("online", flush);
document.addEventListener("visibilitychange", () => document.hidden || flush());
