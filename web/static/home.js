// The home page: it stays up to date, and has the latest conversations kept for reading offline.

import { element, mirror, parse } from "./dom.js";
import { keepPage } from "./kept.js";
import { on, want } from "./stream.js";

const KEPT_AHEAD = 5;

const image = element("#image");
if ("building" in image.dataset) want("image");
on("image", ({ html }) => mirror(image, parse(html).childNodes));

let timer = 0;
keepPage("/");
want("roster");
on("roster", ({ html }) => {
  clearTimeout(timer);
  timer = setTimeout(async () => {
    keepPage("/");
    for (const link of [...parse(html).querySelectorAll("a")].slice(0, KEPT_AHEAD)) {
      const [path, seq = "0"] = [link.getAttribute("href") ?? "/", link.dataset.seq];
      if (sessionStorage.getItem(`kept ${path}`) !== seq || !(await window.caches?.match(path, { ignoreVary: true }))) keepPage(path);
      sessionStorage.setItem(`kept ${path}`, seq);
    }
  }, 1000);
});
