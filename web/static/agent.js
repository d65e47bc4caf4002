// An agent's page: the first message of a conversation, which then opens.

import { box, compose, form } from "./composer.js";
import { element } from "./dom.js";
import { keepPage, shared } from "./kept.js";
import { hooks } from "./outbox.js";

hooks.delivered = (conversation) => location.assign(conversation);
form.addEventListener("sent", () => element("#outbox").scrollIntoView());
keepPage(location.pathname);

// The page that the browser has kept shows the message as it left, and not the conversation that it began.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

if (location.hash === "#composer") box.focus();
if (location.hash === "#shared") {
  history.replaceState(null, "", location.pathname);
  void shared().then(({ text, files }) => compose(text, files)).then(() => window.caches?.delete("shared"));
}
