// A memory's settings: sends the file that is chosen, and shows what came of it.

import { accepted, reportFailure } from "./composer.js";
import { one } from "./dom.js";

const input = one("#import", HTMLInputElement);

input.addEventListener("change", async () => {
  const file = input.files?.[0];
  if (!file) return;
  input.disabled = true;
  await reportFailure(async () => {
    const response = await accepted(input.dataset.url ?? "", file);
    document.body = new DOMParser().parseFromString(await response.text(), "text/html").body;
    scrollTo(0, 0);
  });
  input.disabled = false;
  input.value = "";
});
