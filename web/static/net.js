// Requests to Ingle, and what the user is told when one fails.

import { element } from "./dom.js";
import { renewKeySoon } from "./once.js";

const PATIENCE_MS = 30_000;
const REACH_MS = 3_000;
const TOAST_MS = 6_000;
export const UNREACHABLE = "Ingle can’t be reached. Try again when you are back online.";

/** It is worded for the user. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {boolean} mayPass Whether the same request may work later.
   * @param {number} [status] Of Ingle's answer, if one came.
   */
  constructor(message, mayPass, status) {
    super(message);
    this.mayPass = mayPass;
    this.status = status;
  }
}

/**
 * Whether Ingle has refused to replace something without being told to.
 * @param {unknown} error
 */
export const isConflict = (error) => error instanceof Failure && error.status === 409;

// A device that has no network may still reach Ingle: on the device itself, or through a VPN that the browser overlooks.

let answersWhileOffline = false;

/** Whether it is sure that nothing can be sent, as of the last check. */
export const isCutOff = () => !navigator.onLine && !answersWhileOffline;

/** Asks Ingle itself, if the browser says that it is offline. */
export async function checkReach() {
  if (navigator.onLine) return;
  const answer = fetch("/healthz", { cache: "no-store", signal: AbortSignal.timeout(REACH_MS) });
  answersWhileOffline = await answer.then(({ ok }) => ok, () => false);
}

addEventListener("online", () => (answersWhileOffline = false));
addEventListener("offline", checkReach);

/**
 * Posts without leaving the page, and resolves to the answer. An object is sent as JSON. It gives up when nothing
 * has moved for a while, since a request on a network that has gone away never fails by itself.
 * @param {string} url
 * @param {object} [body]
 * @param {(fraction: number) => void} [onProgress]
 * @param {AbortSignal} [signal]
 * @returns {Promise<XMLHttpRequest>}
 */
export function post(url, body, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let timer = 0;
    const isUpload = body instanceof Blob || body instanceof FormData;
    const giveUp = () => request.abort();
    const wait = (/** @type {number} */ delay) => {
      clearTimeout(timer);
      timer = setTimeout(giveUp, delay);
    };
    request.upload.onprogress = ({ loaded, total }) => {
      // A machine may have to wake before it takes an upload, and an import takes a while once it has all arrived.
      if (isUpload) wait((loaded < total ? 2 : 10) * PATIENCE_MS);
      else wait(PATIENCE_MS);
      onProgress?.(loaded / (total || 1));
    };
    signal?.addEventListener("abort", giveUp);
    if (isUpload) addEventListener("offline", giveUp);
    request.onloadend = () => {
      clearTimeout(timer);
      removeEventListener("offline", giveUp);
      const failure = failureOf(request);
      if (failure) reject(failure);
      else resolve(request);
    };
    request.open("POST", url);
    request.setRequestHeader("Ingle-Script", "1");
    const user = localStorage.getItem("user");
    if (user) request.setRequestHeader("Ingle-User", user);
    const isRaw = !body || body instanceof Blob || body instanceof FormData || body instanceof URLSearchParams;
    if (!isRaw) request.setRequestHeader("Content-Type", "application/json");
    request.send(isRaw ? body : JSON.stringify(body));
    wait(isUpload ? 2 * PATIENCE_MS : PATIENCE_MS);
  });
}

export const toSignIn = () => location.replace(`/sign-in?next=${encodeURIComponent(location.pathname + location.search)}`);

/** @param {XMLHttpRequest} request */
function failureOf({ status, responseURL, responseText }) {
  if (responseURL && new URL(responseURL).pathname === "/sign-in") {
    toSignIn();
    return new Failure("You have been signed out.", true);
  }
  if (status >= 200 && status < 300) return null;
  const page = new DOMParser().parseFromString(responseText, "text/html");
  const words = page.querySelector("[role=alert]:not(:empty)")?.textContent;
  const mayPass = [0, 408, 429, 500, 502, 503, 504].includes(status);
  if (words) return new Failure(words, mayPass, status);
  return new Failure(mayPass ? UNREACHABLE : `Ingle answered with error ${status}.`, mayPass);
}

/**
 * Sends a form without leaving the page. Until Ingle has answered, sending it again is a repeat.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button The one that was pressed.
 */
export async function submit(form, button) {
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  if (button instanceof HTMLButtonElement && button.name) fields.append(button.name, button.value);
  try {
    const answer = await post(form.getAttribute("action") ?? location.href, fields);
    renewKeySoon(form);
    return answer;
  } catch (error) {
    if (error instanceof Failure && error.status) renewKeySoon(form);
    throw error;
  }
}

let toastTimer = 0;

/** @param {string} words */
export function toast(words) {
  const place = element("#toast");
  place.textContent = words;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.replaceChildren(), TOAST_MS);
}

/** @param {unknown} error */
export const wordsOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Runs `action`, and tells the user what went wrong with it.
 * @param {() => Promise<unknown>} action
 */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(wordsOf(error));
  }
}
