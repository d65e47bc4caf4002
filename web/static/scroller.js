// Where the reader is in a conversation. At its end they stay at its end; anywhere else, nothing moves under them.

import { element, make, parse } from "./dom.js";
import { foldSteps } from "./steps.js";

const NEAR_PX = 40;
/** How much is shown above the event that the reader is taken to. */
const ABOVE_PX = 56;

const scroller = element(".scroller");
const toEndButton = element("#to-end");
const placeKey = `place ${location.pathname}`;
let isAtEnd = true;
let lastTop = 0;

const distanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

export function toEnd() {
  isAtEnd = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

// Only going up leaves the end: the page may have grown between a scroll and its event.
scroller.addEventListener("scroll", () => {
  if (scroller.scrollTop < lastTop && distanceToEnd() > 2) isAtEnd = false;
  else if (distanceToEnd() < NEAR_PX) isAtEnd = true;
  lastTop = scroller.scrollTop;
  toEndButton.hidden = isAtEnd || distanceToEnd() < scroller.clientHeight / 2;
});

// A card that is opened stays where it is.
scroller.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element && target.closest("summary, .step-line"))) return;
  isAtEnd = false;
  requestAnimationFrame(() => (isAtEnd = distanceToEnd() < NEAR_PX));
});

const growth = new ResizeObserver(() => {
  if (isAtEnd) toEnd();
  else toEndButton.hidden = distanceToEnd() < NEAR_PX;
});
for (const part of [scroller, element("#chat")]) growth.observe(part);
toEndButton.addEventListener("click", toEnd);

const firstInView = () => [...scroller.querySelectorAll("#events > [id^=event]:not([hidden])")].find((event) => event.getBoundingClientRect().bottom > scroller.offsetTop);

/**
 * @param {Element} anchor
 * @param {number} top
 */
function holdAt(anchor, top) {
  scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  lastTop = scroller.scrollTop;
}

const nearTop = new IntersectionObserver((entries) => entries.some(({ isIntersecting }) => isIntersecting) && loadEarlier(), { root: scroller, rootMargin: "1500px 0px" });

/** Resolves to whether there were any. If it fails, the link is still there to tap. */
async function loadEarlier() {
  const link = document.getElementById("earlier");
  nearTop.disconnect();
  if (!(link instanceof HTMLAnchorElement)) return false;
  const html = await fetch(`${location.pathname}/earlier${link.search}`, { redirect: "error" }).then((response) => (response.ok ? response.text() : null)).catch(() => null);
  if (html === null || !link.isConnected) return false;
  const anchor = firstInView() ?? element("#outbox");
  const { top } = anchor.getBoundingClientRect();
  link.replaceWith(parse(html));
  foldSteps();
  if (isAtEnd) toEnd();
  else if (!anchor.hasAttribute("hidden")) holdAt(anchor, top);
  watchTop();
  return true;
}

export function watchTop() {
  const link = document.getElementById("earlier");
  if (link) nearTop.observe(link);
}

addEventListener("pagehide", () => {
  const anchor = isAtEnd ? null : firstInView();
  sessionStorage.setItem(placeKey, JSON.stringify(anchor ? [anchor.id, anchor.getBoundingClientRect().top] : []));
});

/** @param {Element} event */
const isAnAnswer = (event) => event.matches(".reply") && !event.nextElementSibling?.matches("[data-step], .step-line");

/**
 * Takes a reader who was at the end to the start of the first answer that came while they were away.
 * @param {number} lastSeen The number of the last event that they saw.
 */
export function toAnswerAfter(lastSeen) {
  const replies = [...scroller.querySelectorAll("#events > .reply[id^=event]:not([hidden])")];
  const answer = replies.find((reply) => Number(reply.id.slice("event-".length)) > lastSeen && isAnAnswer(reply));
  if (!answer || !isAtEnd) return;
  holdAt(answer, scroller.offsetTop + ABOVE_PX);
  isAtEnd = distanceToEnd() < NEAR_PX;
}

/** Marks where the user last stopped reading. Returns the first answer after that, or else the first thing that is new. */
async function firstUnread() {
  const read = Number(element("#chat").dataset.read);
  const all = () => [...scroller.querySelectorAll("#events > [id^=event]")];
  const isNew = (/** @type {Element} */ { id }) => Number(id.slice("event-".length)) > read;
  for (let pages = 0; read >= 0 && pages < 3 && all().every(isNew) && (await loadEarlier()); ) pages += 1;
  const unread = all().filter((event) => isNew(event) && !event.matches(".sent, [hidden]"));
  const [first] = unread;
  const line = first?.previousElementSibling?.matches(".step-line") ? first.previousElementSibling : null;
  if (read > 0) (line ?? first)?.before(make("p", { className: "new" }, "New"));
  return (unread.find(isAnAnswer) ?? first)?.id;
}

/** Goes back to where the reader was before a reload or a visit elsewhere, to the event that the address names, or to what is new. */
async function findPlace() {
  const [visit] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const left = visit?.type === "navigate" ? [] : JSON.parse(sessionStorage.getItem(placeKey) ?? "[]");
  const named = location.hash.startsWith("#event-") && location.hash.slice(1);
  const [id, top] = left.length > 0 ? left : [named || (await firstUnread()), scroller.offsetTop + ABOVE_PX];
  for (let pages = 0; id && pages < 20 && !document.getElementById(id) && (await loadEarlier()); ) pages += 1;
  const anchor = id && document.getElementById(id);
  if (anchor && !anchor.hidden) {
    holdAt(anchor, top);
    isAtEnd = distanceToEnd() < NEAR_PX;
  }
  watchTop();
}

history.scrollRestoration = "manual";
toEnd();
void findPlace();
