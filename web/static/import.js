// A memory's settings: sends the file that is chosen, and shows what came of it.

import { element, one } from "./dom.js";
import { attempt, post } from "./net.js";

const input = one("#import", HTMLInputElement);

input.addEventListener("change", async () => {
  const file = input.files?.[0];
  if (!file) return;
  input.disabled = true;
  await attempt(async () => {
    const report = new DOMParser().parseFromString((await post(input.dataset.url ?? "", file)).response, "text/html");
    for (const part of ["body > header", "main"]) element(part).replaceWith(report.querySelector(part) ?? "");
    scrollTo(0, 0);
  });
  input.disabled = false;
  input.value = "";
});
