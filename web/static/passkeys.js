// Making and using passkeys. In a part of a page that is marked `data-passkeys`, it also says why that can't be done here.

import { attempt, post, toast } from "./net.js";

/** @param {string} text In URL-safe base64. */
export const bytesOf = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));

/** @param {ArrayBuffer | null} bytes */
export const textOf = (bytes) => bytes && btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {string} expected Ingle's public URL. */
function obstacle(expected) {
  if (location.origin === expected) return window.PublicKeyCredential ? null : "This browser has no passkeys. A link or a code still signs in.";
  const lacks = /^[\d.]+$|^\[/.test(location.hostname) ? " They need a host name, and HTTPS." : isSecureContext ? "" : " They need HTTPS.";
  return `Passkeys are made for ${expected}, and this is ${location.origin}.${lacks} Open that address, or give Ingle the right one as public_url.`;
}

const place = document.querySelector("[data-passkeys]");
const why = place instanceof HTMLElement && obstacle(place.dataset.passkeys ?? "");
if (place && why) {
  place.querySelector("[data-obstacle=false]")?.replaceChildren(why);
  document.querySelector("#passkey-offer h2")?.replaceChildren("No passkeys here yet");
  for (const button of place.querySelectorAll("[data-enrol], #with-passkey")) button.remove();
}

/**
 * @param {string} from Where the challenge comes from.
 * @param {string} to Where its answer goes.
 * @param {(options: any) => Promise<Credential | null>} ask
 */
async function ceremony(from, to, ask) {
  const { id, options } = JSON.parse((await post(from)).response);
  const credential = await ask({ ...options, challenge: bytesOf(options.challenge) }).catch(({ name, message }) => {
    if (name === "InvalidStateError") throw new Error("This device has a passkey for you already.");
    throw new Error(name === "NotAllowedError" ? "It was cancelled, or the device has no passkey to offer." : message);
  });
  if (!(credential instanceof PublicKeyCredential)) throw new Error("The device gave no passkey.");
  const parts = /** @type {Record<string, ArrayBuffer | null>} */ (/** @type {unknown} */ (credential.response));
  const names = ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"].filter((name) => name in parts);
  const response = Object.fromEntries(names.map((name) => [name, textOf(parts[name])]));
  await post(to, { id, credential: { id: credential.id, rawId: textOf(credential.rawId), type: credential.type, response, extensions: {} } });
}

export const signIn = () => ceremony("/passkeys/challenge", "/passkeys/sign-in", (publicKey) => navigator.credentials.get({ publicKey }));

async function enrol() {
  const decoded = (/** @type {{id: string}} */ thing) => ({ ...thing, id: bytesOf(thing.id) });
  await ceremony("/account/passkeys/challenge", "/account/passkeys", (options) =>
    navigator.credentials.create({ publicKey: { ...options, user: decoded(options.user), excludeCredentials: options.excludeCredentials?.map(decoded) } }),
  );
  const offer = document.getElementById("passkey-offer");
  if (!offer) return location.reload();
  offer.remove();
  toast("Your passkey is ready.");
}

document.querySelector("[data-enrol]")?.addEventListener("click", () => attempt(enrol));
