// An earlier part of a conversation, such as a search leads to. A message that is sent from here leads to the latest.

import { followMessage, form } from "./composer.js";
import { element } from "./dom.js";
import { hooks } from "./outbox.js";
import "./reading.js";
import "./recorder.js";

hooks.delivered = followMessage;
form.addEventListener("sent", () => element("#outbox").scrollIntoView());
