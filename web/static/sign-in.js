// The sign-in page.

import { forgetPages } from "./kept.js";
import { attempt } from "./net.js";
import { signIn } from "./passkeys.js";

// This device may have been signed out from another. What it has yet to send waits to see who signs in.
void forgetPages();

const button = document.getElementById("with-passkey");
button?.addEventListener("click", () => attempt(() => signIn().then(() => location.replace(button.dataset.next ?? "/"))));
