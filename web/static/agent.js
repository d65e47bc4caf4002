// An agent's page: its conversations, kept up to date, and the first message of another, which then opens.

import { box, compose, followMessage, form } from "./composer.js";
import { element, mirror, parse } from "./dom.js";
import { keepPage, shared } from "./kept.js";
import { hooks } from "./outbox.js";
import "./recorder.js";
import { on, want } from "./stream.js";

hooks.delivered = followMessage;
form.addEventListener("sent", () => element("#outbox").scrollIntoView());
keepPage(location.pathname);

const list = element("#conversations");
let lastRow = "";
let latest = 0;

// The list is fetched again when the agent's row in the roster changes.
want("roster");
on("roster", async ({ html }) => {
  const row = [...parse(html).querySelectorAll("a")].find((link) => link.dataset.agent === list.dataset.agentName)?.outerHTML;
  if (!row || row === lastRow) return;
  lastRow = row;
  const mine = ++latest;
  const page = await fetch(location.href).then((response) => response.text()).catch(() => (lastRow = ""));
  const fresh = parse(page).getElementById(list.id);
  if (fresh && mine === latest) mirror(list, fresh.childNodes);
});

// The page that the browser has kept shows the message as it left, and not the conversation that it began.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

if (location.hash === "#composer") box.focus();
if (location.hash === "#shared") {
  history.replaceState(null, "", location.pathname);
  void shared().then(({ text, files }) => compose(text, files)).then(() => window.caches?.delete("shared"));
}
