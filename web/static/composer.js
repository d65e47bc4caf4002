// The message box: it grows with its text, and keeps that text until the server has it.

import { one } from "./dom.js";

const WAKE_EVERY_MS = 30_000;

/**
 * Posts a form without leaving the page. Throws an error that is worded for the user.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [button] The one that was pressed.
 * @returns {Promise<Response>}
 */
export async function post(form, button) {
  const body = new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));
  return accepted(form.action, body);
}

/**
 * @param {string} url
 * @param {BodyInit} body
 * @returns {Promise<Response>}
 */
export async function accepted(url, body) {
  const response = await fetch(url, { method: "POST", body, headers: { "Ingle-Script": "1" } }).catch(() => {
    throw new Error("Ingle can’t be reached. Try again when you are back online.");
  });
  if (new URL(response.url).pathname === "/sign-in") throw new Error("You have been signed out. Reload to sign in.");
  if (response.ok) return response;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  throw new Error(page.querySelector("[role=alert]")?.textContent || `Ingle answered with error ${response.status}.`);
}

/**
 * Runs `action`, and shows above the message box what went wrong with it.
 * @param {() => Promise<unknown>} action
 */
export async function reportFailure(action) {
  const alert = one("#unsent", HTMLElement);
  alert.textContent = "";
  try {
    await action();
  } catch (error) {
    alert.textContent = error instanceof Error ? error.message : String(error);
  }
}

/**
 * @param {(form: HTMLFormElement) => Promise<unknown>} send Resolves when the message is stored.
 */
export function composer(send) {
  const form = one("#composer", HTMLFormElement);
  const box = one("#composer textarea", HTMLTextAreaElement);
  const draftKey = `draft ${location.pathname}`;

  function changed() {
    box.style.height = "0";
    box.style.height = `${box.scrollHeight + box.offsetHeight - box.clientHeight}px`;
    if (box.value) sessionStorage.setItem(draftKey, box.value);
    else sessionStorage.removeItem(draftKey);
  }

  box.value ||= sessionStorage.getItem(draftKey) ?? "";
  changed();
  box.addEventListener("input", changed);

  // The machine wakes while the message is being typed. If this fails, sending the message wakes it.
  let wokenAt = -Infinity;
  box.addEventListener("input", ({ timeStamp }) => {
    if (timeStamp - wokenAt < WAKE_EVERY_MS || !form.dataset.wake) return;
    wokenAt = timeStamp;
    navigator.sendBeacon(form.dataset.wake);
  });

  // On a phone, Enter is the only way to a new line.
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    const sent = box.value;
    await reportFailure(async () => {
      await send(form);
      // Whatever was typed meanwhile stays.
      if (box.value.startsWith(sent)) box.value = box.value.slice(sent.length);
      changed();
    });
    form.ariaBusy = "false";
  });
}
