// The service worker: the app when the server is out of reach, notifications, and the share target.
//
// Pages come from the network whenever it answers, so nothing here can keep an old version alive. The server puts SHELL
// in front of this file, which makes each version a new worker.

/* global SHELL */

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

const SHELL_CACHE = `shell ${SHELL.version}`;
const KEPT_PAGE = /^\/((agents|conversations)\/[^/]+)?$/;
const DOWNLOAD = /\/(export|bundle|files\/(content|[0-9a-f]+))$/;
const MOST_PAGES = 30;
/** After this long, a page that has been kept is shown, and catches up by itself. */
const PATIENCE_MS = 3_000;

worker.addEventListener("install", (event) => {
  event.waitUntil(caches.open(SHELL_CACHE).then((cache) => cache.addAll(SHELL.files)).then(() => worker.skipWaiting()));
});

worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim().then(dropOldVersions)));

/** Kept pages name the old version's files, so they are fetched again. */
async function dropOldVersions() {
  const old = (await caches.keys()).filter((name) => name.startsWith("shell ") && name !== SHELL_CACHE);
  if (old.length === 0) return;
  await Promise.all([...old.map((name) => caches.delete(name)), dropPages()]);
  void refreshDropped();
}

/** The paths of the pages that were kept, and are to be fetched again. @type {string[]} */
const dropped = [];

/** Counts deletions and sign-outs. A page that was asked for before the last one is not kept. */
let era = 0;

/** Any page may show something of what has been deleted, so none stays as it is. */
async function dropPages() {
  era++;
  const pages = await (await caches.open("pages")).keys();
  dropped.push(...pages.map(({ url }) => new URL(url).pathname));
  await caches.delete("pages");
}

async function refreshDropped() {
  for (const path of dropped.splice(0)) await refresh(path);
}

/**
 * @param {string} path
 * @param {Response} response
 * @param {number} askedIn The era in which it was asked for.
 */
async function keep(path, response, askedIn) {
  if (askedIn !== era) return undefined;
  if (response.type === "opaqueredirect") return caches.delete("pages");
  const pages = await caches.open("pages");
  if (response.status === 404) return pages.delete(path);
  if (response.ok) await pages.put(path, response);
  const others = (await pages.keys()).filter(({ url }) => new URL(url).pathname !== "/");
  return Promise.all(others.slice(0, -MOST_PAGES).map((page) => pages.delete(page)));
}

/** @param {string} path */
function refresh(path) {
  const askedIn = era;
  return fetch(path, { redirect: "manual" }).then((response) => keep(path, response, askedIn)).catch(() => {});
}

worker.addEventListener("message", (event) => {
  if (event.data === "check all") event.waitUntil(dropPages().then(refreshDropped));
  else if (KEPT_PAGE.test(event.data)) event.waitUntil(refresh(event.data));
});

/**
 * @param {FetchEvent} event
 * @param {URL} url
 * @returns {Promise<Response>}
 */
async function navigate(event, { pathname, search }) {
  const isKept = KEPT_PAGE.test(pathname) && !search;
  const askedIn = era;
  const fetched = fetch(event.request).then((response) => {
    if (isKept) event.waitUntil(keep(pathname, response.clone(), askedIn));
    // A deletion has been carried out by the time that the next page comes.
    event.waitUntil(refreshDropped());
    return response;
  }).catch(() => undefined);
  const copy = isKept ? await caches.match(pathname, { cacheName: "pages", ignoreVary: true }) : undefined;
  /** @type {Promise<undefined>} */
  const impatience = new Promise((resolve) => copy && setTimeout(resolve, PATIENCE_MS));
  const response = await Promise.race([fetched, impatience]);
  // Ingle's own errors carry its policy. Any other is a proxy's, saying that Ingle is down.
  const isIngles = response && (response.status < 502 || response.headers.has("content-security-policy"));
  return isIngles ? response : (copy ?? (await caches.match("/offline", { ignoreVary: true })) ?? Response.error());
}

/** @param {Request} request */
async function takeShare(request) {
  await (await caches.open("shared")).put("/share", new Response(await request.formData()));
  return Response.redirect("/share", 303);
}

worker.addEventListener("fetch", (event) => {
  const { request } = event;
  const url = new URL(request.url);
  if (url.origin !== location.origin) return;
  if (request.method === "POST") {
    if (url.pathname === "/share") event.respondWith(takeShare(request));
    if (url.pathname === "/sign-out") era++;
    if (url.pathname.endsWith("/delete")) event.waitUntil(dropPages());
  } else if (SHELL.files.includes(url.pathname)) {
    event.respondWith(caches.match(url.pathname, { ignoreVary: true }).then((copy) => copy ?? fetch(request)));
  } else if (request.destination === "document" && !DOWNLOAD.test(url.pathname)) {
    // A frame's navigation is left to the browser. Passed on from here, the server would take it for a followed link.
    event.respondWith(navigate(event, url));
  }
});

// Every push shows something: after three that don't, iOS ends the subscription. The server decides what to send.
worker.addEventListener("push", (event) => {
  const { title = "Ingle", body, tag, navigate: address = "/" } = event.data?.json().notification ?? {};
  const data = new URL(address, location.origin).pathname;
  const options = { body, tag, data, renotify: Boolean(tag), icon: "/icons/192.png", badge: "/icons/badge.png" };
  event.waitUntil(worker.registration.showNotification(title, options));
});

/** @param {string} path */
async function show(path) {
  const windows = await worker.clients.matchAll({ type: "window" });
  const there = windows.find(({ url }) => new URL(url).pathname === path);
  const shown = there ?? (await windows[0]?.navigate(path).catch(() => null));
  return shown ? shown.focus().catch(() => null) : worker.clients.openWindow(path);
}

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(show(event.notification.data ?? "/"));
});
