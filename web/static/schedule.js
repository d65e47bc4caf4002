// The form for a schedule: says when it would run, as that is changed.

import { element, one } from "./dom.js";
import { localText } from "./formats.js";
import { post } from "./net.js";
import { KEY_FIELD } from "./once.js";

const form = one("#schedule", HTMLFormElement);
let latest = 0;

async function preview() {
  const mine = ++latest;
  const fields = [...new FormData(form)].filter(([name]) => name !== "text" && name !== KEY_FIELD).map(([name, value]) => [name, String(value)]);
  const words = await post("/schedules/preview", new URLSearchParams(fields)).then(({ response }) => response, () => "");
  if (mine === latest) element("#preview").textContent = words.startsWith("It ") ? localText(words) : words;
}

form.addEventListener("input", ({ target }) => target instanceof HTMLTextAreaElement || preview());
void preview();
