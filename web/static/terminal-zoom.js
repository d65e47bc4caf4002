// The size of the terminal's letters, which two buttons and a pinch change. The device remembers it.

import { element } from "./dom.js";
import { view } from "./screen.js";

const KEY = "terminal letters";
const [SMALLEST_PX, LARGEST_PX] = [7, 28];

const present = () => parseFloat(getComputedStyle(view).fontSize);

/** @param {() => void} onChange */
export function readZoom(onChange) {
  /** @param {number} wanted */
  function setSize(wanted) {
    const size = Math.min(Math.max(Math.round(wanted), SMALLEST_PX), LARGEST_PX);
    if (size === present()) return;
    view.style.fontSize = `${size}px`;
    view.style.setProperty("--row", `${Math.round((size * 4) / 3)}px`);
    localStorage.setItem(KEY, String(size));
    onChange();
  }

  setSize(Number(localStorage.getItem(KEY) ?? present()));
  for (const button of [element("#zoom-out"), element("#zoom-in")]) {
    // The keyboard stays up.
    button.addEventListener("mousedown", (event) => event.preventDefault());
    button.addEventListener("click", () => setSize(present() + Number(button.dataset.step)));
  }

  const spread = (/** @type {TouchList} */ touches) => Math.hypot(touches[0].clientX - touches[1].clientX, touches[0].clientY - touches[1].clientY);
  let sizeForEachPixel = 0;
  view.addEventListener("touchstart", ({ touches }) => {
    if (touches.length === 2) sizeForEachPixel = present() / spread(touches);
  }, { passive: true });
  view.addEventListener("touchmove", (event) => {
    if (event.touches.length !== 2) return;
    if (event.cancelable) event.preventDefault();
    setSize(sizeForEachPixel * spread(event.touches));
  }, { passive: false });
}
