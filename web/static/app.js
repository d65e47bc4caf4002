// What every page has once the user is signed in. It runs after the page's own script.

import "./approvals.js";
import "./own-account.js";
import "./merge.js";
import "./passkeys.js";
import { copy } from "./clipboard.js";
import { element, make, mirror, parse } from "./dom.js";
import { greet } from "./kept.js";
import { UNREACHABLE, attempt, checkReach, isConflict, isCutOff, submit, toast, wordsOf } from "./net.js";
import { flush } from "./outbox.js";
import { renewSubscription } from "./push.js";
import { mayBeSent } from "./questions.js";
import { connect, on, want } from "./stream.js";

// The list of agents: a pane on a wide screen. The last one is shown at once, so that it stays still between pages.

/** @param {string} html */
function showRoster(html, places = [...document.querySelectorAll("[data-roster]")]) {
  const [, kind, name = ""] = location.pathname.split("/");
  const here = kind === "agents" ? decodeURIComponent(name) : document.getElementById("chat")?.dataset.agent;
  for (const place of places) {
    const roster = parse(html);
    for (const link of roster.querySelectorAll("a")) if (link.dataset.agent === here) link.setAttribute("aria-current", "true");
    mirror(place, roster.childNodes);
  }
}

const wide = matchMedia("(min-width: 56rem)");
if (wide.matches) want("roster");
wide.addEventListener("change", () => want("roster") && connect());
showRoster(sessionStorage.getItem("roster") ?? "", [element("#pane [data-roster]")]);
on("roster", ({ html }) => {
  sessionStorage.setItem("roster", html);
  showRoster(html);
});

// Back leads up, except from a page that a conversation or the console opened: there it leads to where the user was.

const OPENS_OTHERS = /^\/(conversations\/[^/]+|admin)$/;
const KNOWS_ITS_WAY = /^\/((agents|conversations)\/[^/]+)?$/;

document.addEventListener("click", ({ target }) => {
  const link = target instanceof Element && target.closest("a");
  if (!link || link.matches(".back") || link.pathname === location.pathname) return;
  const key = `opener of ${link.pathname}`;
  if (OPENS_OTHERS.test(location.pathname) && link.closest("main, .menu")) sessionStorage.setItem(key, location.pathname);
  else sessionStorage.removeItem(key);
});

const back = document.querySelector("a.back");
const opener = !KNOWS_ITS_WAY.test(location.pathname) && sessionStorage.getItem(`opener of ${location.pathname}`);
if (opener && back instanceof HTMLAnchorElement && back.pathname !== location.pathname) back.href = opener;

// After an upgrade, a page that was open takes the new version. Its draft and its outbox are kept.
on("hello", ({ version }) => {
  const isTyping = document.querySelector("main :is(input, textarea):focus");
  if (version === document.documentElement.dataset.version || sessionStorage.getItem("reloaded for") === version || isTyping) return;
  sessionStorage.setItem("reloaded for", version);
  location.reload();
});

const offline = document.getElementById("offline");
let offlineTimer = 0;
on("lost", () => (offlineTimer ||= setTimeout(() => offline?.removeAttribute("hidden"), 1000)));
on("hello", () => {
  clearTimeout(offlineTimer);
  offlineTimer = 0;
  offline?.setAttribute("hidden", "");
});

// Safari lays the keyboard over the page, so a page with something at its foot is fitted to what is left.
function fit() {
  if (!visualViewport || visualViewport.scale > 1.01) return;
  document.body.style.setProperty("--visible-height", `${visualViewport.height}px`);
  document.body.style.setProperty("--visible-top", `${visualViewport.offsetTop}px`);
  document.body.classList.toggle("has-keyboard", visualViewport.height < innerHeight - 100);
}
for (const change of ["resize", "scroll"]) visualViewport?.addEventListener(change, fit);

if (matchMedia("(pointer: fine)").matches) import("./shortcuts.js").catch(() => {});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement && target.matches(".copy"))) return;
  void attempt(async () => {
    await copy(target.nextElementSibling?.textContent?.replace(/\n$/, "") ?? "");
    target.ariaLabel = "Copied";
    setTimeout(() => (target.ariaLabel = "Copy"), 1500);
  });
});

// What a fold holds is brought into view, clear of a button that floats.
document.addEventListener("click", ({ target }) => {
  const fold = target instanceof Element && target.closest(".fold > summary")?.parentElement;
  if (fold) requestAnimationFrame(() => fold.matches("[open]") && fold.scrollIntoView({ block: "nearest" }));
});

// A form that was taken is answered with a redirect, and one that was refused is not.
const [arrival] = performance.getEntriesByType("navigation");
const done = sessionStorage.getItem("done");
const wasTaken = sessionStorage.getItem("taken") || (arrival instanceof PerformanceNavigationTiming && arrival.redirectCount > 0);
for (const key of ["done", "taken"]) sessionStorage.removeItem(key);
if (done && wasTaken) toast(done);

// What was wrong with a form may be far down its page.
document.querySelector("main .alert[role=alert]:not(:empty)")?.scrollIntoView({ block: "center" });

/**
 * Sends a form that has a secret in it. The server never sends that back, so an error is shown without leaving the page.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function submitKeepingFields(form, button) {
  try {
    const { responseURL } = await submit(form, button);
    if (button?.dataset.done) sessionStorage.setItem("taken", "yes");
    location.replace(responseURL);
  } catch (error) {
    if (isConflict(error)) {
      // The server has a question, which its own page asks.
      delete form.dataset.keepsFields;
      return form.requestSubmit(button);
    }
    const alert = form.querySelector(".alert") ?? form.insertBefore(make("p", { className: "alert", role: "alert" }), form.firstChild);
    alert.textContent = wordsOf(error);
    alert.scrollIntoView({ block: "center" });
  }
}

// A form can ask first, can say that it takes a while or has been done, and can be sent without leaving the page.
document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement) || form.method === "dialog") return;
  if (!mayBeSent(form, submitter)) return event.preventDefault();
  if (isCutOff() && !event.defaultPrevented) {
    toast(UNREACHABLE);
    void checkReach();
    return event.preventDefault();
  }
  if (form.dataset.slow && submitter && submitter.textContent !== form.dataset.slow) {
    const words = submitter.textContent;
    submitter.textContent = form.dataset.slow;
    addEventListener("pagehide", () => (submitter.textContent = words), { once: true });
  }
  if (submitter?.dataset.done) sessionStorage.setItem("done", submitter.dataset.done);
  if ("keepsFields" in form.dataset) {
    event.preventDefault();
    void submitKeepingFields(form, submitter);
  } else if ("quiet" in form.dataset) {
    event.preventDefault();
    void attempt(() => submit(form, submitter));
  }
});

void checkReach();
void connect();
void flush();
// A browser looks for a new worker in its own time, and until then it would have the old version's files for offline.
navigator.serviceWorker?.register("/sw.js").then(async (worker) => (await caches.has(`shell ${document.documentElement.dataset.version}`)) || worker.update()).catch(() => {});
for (const key of Object.keys(localStorage).filter((name) => /^edit \/agents\/[^/]+\/memory\/edit/.test(name))) {
  import("./note-drafts.js").then(({ redactDraft }) => redactDraft(key)).catch(() => {});
}
greet().then(renewSubscription).catch(() => {});
