// All that is kept on the device: unsent messages and files, drafts, and pages for reading offline.

import { post } from "./net.js";

/** Where the browser allows no database, things last as long as the page. @type {Map<string, unknown>} */
const instead = new Map();

/** @type {Promise<IDBDatabase | null>} */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("ingle");
  opening.onupgradeneeded = () => opening.result.createObjectStore("kept");
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = reject;
}).catch(() => null);

/**
 * Resolves when the change is on disk.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} use
 * @param {() => T} useInstead
 * @returns {Promise<T>}
 */
async function withStore(mode, use, useInstead) {
  const transaction = (await database)?.transaction("kept", mode, { durability: "strict" });
  if (!transaction) return useInstead();
  const request = use(transaction.objectStore("kept"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(new Error("This device has no room to keep that."));
  });
}

/**
 * @param {string} key
 * @param {unknown} value `undefined` removes it.
 */
export async function keep(key, value) {
  if (value === undefined) await withStore("readwrite", (store) => store.delete(key), () => void instead.delete(key));
  else await withStore("readwrite", (store) => store.put(value, key), () => instead.set(key, value) && key);
}

/**
 * In the order of their keys.
 * @param {string} prefix
 * @returns {Promise<any[]>}
 */
export function keptUnder(prefix) {
  const matching = () => [...instead].filter(([key]) => key.startsWith(prefix)).map(([, value]) => value);
  return withStore("readonly", (store) => store.getAll(IDBKeyRange.bound(prefix, `${prefix}\uffff`)), matching);
}

/**
 * Has the service worker keep a fresh copy of a page.
 * @param {string} path
 */
export function keepPage(path) {
  void navigator.serviceWorker?.ready.then(({ active }) => active?.postMessage(path));
}

export async function forgetPages() {
  sessionStorage.clear();
  await window.caches?.delete("pages");
}

export async function forgetEverything() {
  localStorage.clear();
  await Promise.all([forgetPages(), window.caches?.delete("shared"), withStore("readwrite", (store) => store.clear(), () => void instead.clear())]);
}

/** @type {Promise<{user: string, pushKey: string}> | undefined} */
let greeting;

/** Tells the server this device's time zone. If someone else is signed in now, the last user's things are dropped. */
export function greet() {
  greeting ??= post("/hello", { time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone ?? "" }).then(async ({ response }) => {
    const answer = JSON.parse(response);
    if (![null, answer.user].includes(localStorage.getItem("user"))) {
      await forgetEverything();
      location.reload();
    }
    localStorage.setItem("user", answer.user);
    return answer;
  });
  greeting.catch(() => (greeting = undefined));
  return greeting;
}

/** What another app has handed to the service worker. */
export async function shared() {
  const fields = (await (await window.caches?.match("/share", { cacheName: "shared" }))?.formData()) ?? new FormData();
  const texts = ["title", "text", "url"].map((name) => String(fields.get(name) ?? "").trim());
  const text = texts.filter((part, place) => part && !texts.some((other, at) => other.includes(part) && (other !== part || at < place)));
  return { text: text.join("\n"), files: fields.getAll("file").flatMap((file) => (file instanceof File && file.name ? [file] : [])) };
}
