// Keeps the card that shows the image's build up to date.

import { one } from "./dom.js";

const card = one("#image", HTMLElement);
const source = new EventSource("/image/progress");

source.onmessage = (/** @type {MessageEvent<string>} */ { data }) => {
  /** @type {{html: string, last: boolean}} */
  const { html, last } = JSON.parse(data);
  card.innerHTML = html;
  if (last) source.close();
};
