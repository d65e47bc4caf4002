// The page's one event stream, which comes back by itself.
//
// A phone kills a stream in the background while it still looks open. So it is closed when the page is hidden, and
// replaced when the page comes back, when the network does, and when the server's heartbeats stop.

import { toSignIn } from "./net.js";

/** The server sends a heartbeat every three seconds. */
const SILENCE_MS = 8_000;
/** A slow link gets longer than that to connect. */
const CONNECTING_MS = 20_000;
const LONGEST_PAUSE_MS = 5_000;

/** @type {Map<string, ((message: any) => void)[]>} */
const listeners = new Map();
/** @type {Set<string>} */
const lists = new Set();
/** @type {(() => string | null) | undefined} */
let ownAddress;
let connection = new AbortController();
let timer = 0;
let pause = 250;

/**
 * Besides the server's kinds there are "hello", when a connection has been made, "lost", and "gone".
 * @param {string} kind
 * @param {(message: any) => void} listener
 */
export function on(kind, listener) {
  listeners.set(kind, [...(listeners.get(kind) ?? []), listener]);
}

/**
 * Asks for a list that any stream can carry, as HTML, whenever it changes.
 * @param {"roster" | "approvals" | "image"} kind
 */
export const want = (kind) => lists.add(kind);

/**
 * Gives the page a stream of its own.
 * @param {() => string | null} address Asked at each connection, so that it can name the place to resume at.
 */
export const follow = (address) => (ownAddress = address);

/** @param {{kind: string}} message */
const tell = (message) => listeners.get(message.kind)?.forEach((listener) => listener(message));

/** @param {number} delay */
function connectIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(connect, delay);
}

/**
 * Says that the stream is lost if nothing comes of it, and then replaces it.
 * @param {number} patience How long it has until it is replaced.
 */
function watchForSilence(patience) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    tell({ kind: "lost" });
    connectIn(patience - SILENCE_MS);
  }, SILENCE_MS);
}

function disconnect() {
  clearTimeout(timer);
  connection.abort();
}

export async function connect() {
  disconnect();
  const address = ownAddress?.() ?? (lists.size > 0 ? "/stream" : null);
  if (!address || document.hidden) return;
  const url = new URL(address, location.href);
  for (const kind of lists) url.searchParams.set(kind, "true");
  const { signal } = (connection = new AbortController());
  const began = Date.now();
  watchForSilence(CONNECTING_MS);
  try {
    const response = await fetch(url, { signal, redirect: "manual" });
    if (response.type === "opaqueredirect") return toSignIn();
    if (response.status === 404) {
      // It may be an agent that is no longer shared, of which no copy is to stay here.
      await window.caches?.open("pages").then((pages) => pages.delete(location.pathname, { ignoreVary: true }));
      navigator.serviceWorker?.controller?.postMessage("check all");
      return listeners.has("gone") ? tell({ kind: "gone" }) : location.replace("/");
    }
    if (response.ok && response.body) await read(response.body, signal);
  } catch (error) {
    if (!(error instanceof TypeError || signal.aborted)) reportError(error);
  }
  if (signal.aborted) return;
  tell({ kind: "lost" });
  pause = Date.now() - began > LONGEST_PAUSE_MS ? 250 : Math.min(pause * 2, LONGEST_PAUSE_MS);
  connectIn(pause);
}

/**
 * Not an EventSource, which can't tell a network's failure from being signed out.
 * @param {ReadableStream<Uint8Array<ArrayBuffer>>} body
 * @param {AbortSignal} signal
 */
async function read(body, signal) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  /** @type {Map<string, string[]>} */
  const editions = new Map();
  let rest = "";
  for (let piece = await reader.read(); !piece.done && !signal.aborted; piece = await reader.read()) {
    watchForSilence(SILENCE_MS);
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:") && !signal.aborted) tell(whole(JSON.parse(line.slice(5)), editions));
  }
}

/**
 * A list comes in parts, and a part that was in its last edition as its place there. This gives the message its `html`.
 * @param {{kind: string, parts?: (string | number)[]}} message
 * @param {Map<string, string[]>} editions The last of each list.
 */
function whole(message, editions) {
  if (!message.parts) return message;
  const parts = message.parts.map((part) => (typeof part === "string" ? part : (editions.get(message.kind)?.[part] ?? "")));
  editions.set(message.kind, parts);
  return { kind: message.kind, html: parts.join("") };
}

document.addEventListener("visibilitychange", connect);
addEventListener("pageshow", ({ persisted }) => persisted && connect());
addEventListener("pagehide", disconnect);
addEventListener("online", connect);
addEventListener("offline", connect);
