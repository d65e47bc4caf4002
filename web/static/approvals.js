// Approval cards: under a conversation, on the home page and in the inbox.

import { whenLooking } from "./attention.js";
import { parse } from "./dom.js";
import { post } from "./net.js";
import { on, want } from "./stream.js";

/**
 * Replaces the cards, without losing what has been typed or unticked in them.
 * @param {HTMLElement} place
 * @param {string} html
 */
function show(place, html) {
  const unticked = new Set([...place.querySelectorAll("input")].filter((box) => box.type === "checkbox" && !box.checked).map((box) => box.value));
  const fresh = new Map([...parse(html).children].map((card) => [card.getAttribute("id"), card]));

  for (const old of [...place.children]) {
    const id = old.getAttribute("id");
    const card = fresh.get(id);
    fresh.delete(id);
    if (!card) old.remove();
    else if (!card.isEqualNode(old) && !old.querySelector("[type=password]")) old.replaceWith(card);
  }
  place.append(...fresh.values());
  for (const box of place.querySelectorAll("input")) if (unticked.has(box.value)) box.checked = false;
}

const cards = document.getElementById("approvals");
if (cards) on("approvals", ({ html }) => show(cards, html));
if (cards && "everyones" in cards.dataset) {
  want("approvals");
  const markSeen = () => post("/approvals/seen").catch(() => {});
  on("approvals", ({ html }) => html && whenLooking(markSeen));
}
