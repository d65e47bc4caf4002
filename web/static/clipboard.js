import { make } from "./dom.js";

/** @param {string} text */
export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP there is only the old way.
  const box = document.body.appendChild(make("textarea", { value: text, className: "unseen", readOnly: true }));
  box.select();
  document.execCommand("copy");
  box.remove();
}
