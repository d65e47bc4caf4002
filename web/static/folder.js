// Uploads into the folder that is shown.

import { element, one } from "./dom.js";
import { attempt, post } from "./net.js";

const picker = one("#upload", HTMLInputElement);
const progress = element("#uploading");
const names = new Set([...document.querySelectorAll("main a")].map((link) => link.getAttribute("data-name")));

/** @param {File[]} files */
async function upload(files) {
  const limit = Number(picker.dataset.limit);
  for (const file of files) {
    if (file.size > limit) throw new Error(`${file.name} is over ${limit / 1e9} GB.`);
    if (names.has(file.name) && !confirm(`Replace ${file.name}?`)) continue;
    progress.hidden = false;
    await post(picker.dataset.url + encodeURIComponent(`/${file.name}`), file, (fraction) => {
      progress.textContent = `Uploading ${file.name}: ${Math.round(fraction * 100)}%`;
    });
  }
  location.reload();
}

picker.addEventListener("change", async () => {
  await attempt(() => upload([...(picker.files ?? [])]));
  progress.hidden = true;
  picker.value = "";
});
