// The approval cards under a conversation.

import { post, reportFailure } from "./composer.js";
import { one } from "./dom.js";

const cards = one("#approvals", HTMLElement);

/**
 * Replaces the cards, without losing what has been typed or unticked in them.
 * @param {string} html Rendered and escaped by the server.
 */
export function showApprovals(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const unticked = new Set([...cards.querySelectorAll("input")].filter((box) => box.type === "checkbox" && !box.checked).map((box) => box.value));
  const fresh = new Map([...template.content.children].map((card) => [card.getAttribute("id"), card]));

  for (const old of [...cards.children]) {
    const id = old.getAttribute("id");
    const card = fresh.get(id);
    fresh.delete(id);
    if (!card) old.remove();
    else if (!card.isEqualNode(old)) old.replaceWith(card);
  }
  cards.append(...fresh.values());
  for (const box of cards.querySelectorAll("input")) if (unticked.has(box.value)) box.checked = false;
}

cards.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  void reportFailure(() => post(form, submitter));
});
