// This device's subscription to Web Push.

import { post } from "./net.js";
import { bytesOf, textOf } from "./passkeys.js";

const WANTED = "push";

/** Why there can be none here, if there can't. */
export function obstacle() {
  if (!isSecureContext) return "Notifications need HTTPS. Put Ingle behind it, and set that address as public_url.";
  if (!("PushManager" in window && "Notification" in window)) {
    return "This browser has no notifications. On an iPhone, tap Share and then Add to Home Screen, and turn them on in that app.";
  }
  return Notification.permission === "denied" ? "Notifications are blocked for Ingle. Allow them in this device’s settings." : null;
}

/** @param {{pushKey: string}} server */
export async function subscribe({ pushKey }) {
  const { pushManager } = await navigator.serviceWorker.ready;
  const old = await pushManager.getSubscription();
  if (old && textOf(old.options.applicationServerKey) !== pushKey) await old.unsubscribe();
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: bytesOf(pushKey) });
  await post("/account/notifications/on", subscription.toJSON());
  localStorage.setItem(WANTED, "on");
  sessionStorage.setItem(WANTED, "renewed");
}

/**
 * Once at each launch, because iOS replaces a subscription without a word.
 * @param {{pushKey: string}} server
 */
export async function renewSubscription(server) {
  if (localStorage.getItem(WANTED) && !sessionStorage.getItem(WANTED) && !obstacle() && Notification.permission === "granted") await subscribe(server);
}

export async function dropSubscription() {
  localStorage.removeItem(WANTED);
  const worker = await navigator.serviceWorker?.getRegistration();
  await (await worker?.pushManager?.getSubscription())?.unsubscribe();
}
