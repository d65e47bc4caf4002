// Pictures open in a viewer, and recordings play where they are.

import { make } from "./dom.js";
import { attempt } from "./net.js";

/** @type {Record<string, string | undefined>} */
const AUDIO_TYPES = { m4a: "audio/mp4", mp3: "audio/mpeg", mp4: "audio/mp4", oga: "audio/ogg", opus: "audio/ogg" };

/**
 * The server sends a file only as a download, since an agent may have made it. So it is fetched, and played from memory.
 * @param {HTMLAnchorElement} link
 */
async function play(link) {
  const response = await fetch(link.href);
  if (!response.ok) throw new Error("That recording could not be fetched.");
  const ending = link.dataset.audio?.split(".").pop()?.toLowerCase() ?? "";
  const recording = new Blob([await response.blob()], { type: AUDIO_TYPES[ending] ?? `audio/${ending}` });
  // A second tap has been answered first.
  if (!link.isConnected) return;
  const player = make("audio", { controls: true, autoplay: true, src: URL.createObjectURL(recording) });
  // From then on the link saves the file, which is all that can be done if the browser can't play it.
  delete link.dataset.audio;
  player.onerror = () => player.replaceWith(link);
  link.replaceWith(player);
}

/**
 * Close, Escape, a phone's Back and a tap beside the picture all close it. A tap on the picture zooms.
 * @param {HTMLAnchorElement} link It leads to the file itself, and holds a picture of it.
 */
function view(link) {
  const { src = "", alt = "" } = link.querySelector("img") ?? {};
  const picture = make("img", { src, alt });
  const stage = make("div", { tabIndex: 0 }, picture);
  const close = make("button", { className: "button small", autofocus: true }, "Close");
  const save = make("a", { className: "button small", href: link.href, download: "" }, "Save");
  const viewer = make("dialog", { className: "viewer", ariaLabel: alt }, make("header", {}, close, save), stage);
  viewer.addEventListener("click", ({ target, offsetX, offsetY, detail }) => {
    // The second half of a double tap on the link lands here.
    if (detail > 1 && target !== close) return;
    if (target === close || target === stage) viewer.close();
    if (target !== picture) return;
    const [across, down] = [offsetX / picture.width, offsetY / picture.height];
    stage.classList.toggle("zoomed");
    stage.scrollTo(across * picture.width - stage.clientWidth / 2, down * picture.height - stage.clientHeight / 2);
  });
  viewer.addEventListener("close", () => viewer.remove());
  document.body.append(viewer);
  viewer.showModal();
}

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[data-audio], a[data-viewer]");
  if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if ("viewer" in link.dataset) view(link);
  else void attempt(() => play(link));
});
