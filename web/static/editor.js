// An editor's text is kept on the device until the server has it.

import { make, one } from "./dom.js";
import { Failure, submit, toast, wordsOf } from "./net.js";

const form = one("main form", HTMLFormElement);
const box = one("main textarea", HTMLTextAreaElement);
const fields = [box, ...form.querySelectorAll("input")];
const key = `edit ${location.pathname}${location.search}`;
const keep = () => localStorage.setItem(key, JSON.stringify(fields.map(({ value }) => value)));

function discard() {
  localStorage.removeItem(key);
  location.replace(location.href);
}

/** With the version that it was begun on, so that a change since then is still noticed. @type {string[] | null} */
const kept = JSON.parse(localStorage.getItem(key) ?? "null");
if (kept && kept[0] !== box.value) {
  fields.forEach((field, place) => (field.value = kept[place]));
  const button = make("button", { className: "button small", onclick: discard }, "Discard");
  form.before(make("p", { className: "rows row" }, make("span", { className: "lines" }, "These changes have not been saved."), button));
} else if (kept) keep();
form.addEventListener("input", keep);

let isRefused = false;
form.addEventListener("submit", async (event) => {
  if (isRefused) return;
  event.preventDefault();
  try {
    const { responseURL } = await submit(form, event.submitter);
    localStorage.removeItem(key);
    location.replace(responseURL);
  } catch (error) {
    // Sent again as a plain form, it comes back with what was wrong, ready for another try.
    isRefused = error instanceof Failure && !error.mayPass;
    if (isRefused) form.requestSubmit(event.submitter);
    else toast(wordsOf(error));
  }
});
