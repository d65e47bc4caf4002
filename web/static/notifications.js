// The switch that turns notifications on or off for this device.

import { element, one } from "./dom.js";
import { greet } from "./kept.js";
import { attempt, post } from "./net.js";
import { dropSubscription, obstacle, subscribe } from "./push.js";

const button = one("#switch", HTMLButtonElement);
const turnsOn = button.value === "true";

function explain() {
  const why = obstacle();
  if (why) element("#about").textContent = why;
  button.hidden = Boolean(why) && turnsOn;
}

async function turn() {
  if (!turnsOn) await Promise.all([post("/account/notifications/off"), dropSubscription()]);
  // Safari takes this request only straight from a tap.
  else if ((await Notification.requestPermission()) === "granted") await subscribe(await greet());
  else return explain();
  location.replace("/account/notifications");
}

explain();
button.addEventListener("click", () => attempt(turn));
