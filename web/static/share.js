// Shows what another app has handed over. The agent's page then puts it in the composer.

import { element } from "./dom.js";
import { shared } from "./kept.js";

// An iPhone has no share target, but a shortcut can open this page with the text in its address.
if (location.search) await (await window.caches?.open("shared"))?.put("/share", new Response(new URLSearchParams(location.search)));

const { text, files } = await shared();
const lines = [text, ...files.map(({ name }) => name)].filter(Boolean);
if (lines.length > 0) element("#shared").textContent = lines.join("\n");
