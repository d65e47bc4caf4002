import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import readQr from "jsqr";

import { tapOn } from "./device.mjs";
import { setUp, setUpAgent } from "./harness.mjs";
import { startNginx } from "./nginx.mjs";
import { until } from "./wait.mjs";

async function authenticator({ context, page }) {
  const cdp = await context.newCDPSession(page);
  await cdp.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "internal", hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
  const { authenticatorId } = await cdp.send("WebAuthn.addVirtualAuthenticator", { options });
  return (command, more) => cdp.send(`WebAuthn.${command}`, { authenticatorId, ...more });
}

/** As a camera would. */
async function scan(page) {
  const picture = (await page.locator(".qr").screenshot({ scale: "css" })).toString("base64");
  const [pixels, width, height] = await page.evaluate(async (base64) => {
    const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]));
    const brush = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
    brush.drawImage(bitmap, 0, 0);
    return [brush.getImageData(0, 0, bitmap.width, bitmap.height).data.join(), bitmap.width, bitmap.height];
  }, picture);
  return readQr(Uint8ClampedArray.from(pixels.split(",")), width, height).data;
}

async function signOut({ page, tap, see }) {
  await page.goto(new URL("/account", page.url()).href);
  await tap("Sign out");
  await see("Welcome to Ingle");
}

test("a passkey is made after the first link, and then signs in with no name, once, and only a verified user", async (t) => {
  const phone = await setUp(t, { timezoneId: "Asia/Tokyo" });
  const { server, page, look, tap, see, signIn } = phone;
  const command = await authenticator(phone);
  await signIn();
  await tap("Create a passkey");
  await see("Your passkey is ready.");
  assert.equal((await command("getCredentials")).credentials[0].isResidentCredential, true);
  await until("the time zone is the browser's", async () => (await server.api("GET", "/me")).time_zone === "Asia/Tokyo");
  await tap("Account");
  await look("account");
  await signOut(phone);

  for (const [bits, why] of [[{ isBadUV: true }, "verified"], [{ isBogusSignature: true }, "not accepted"]]) {
    await page.reload();
    await command("setResponseOverrideBits", bits);
    await tap("Sign in with a passkey");
    await page.locator("#toast", { hasText: why }).waitFor();
  }
  await command("setResponseOverrideBits", {});
  await page.goto(`${server.origin}/account/devices`);
  const [answer] = await Promise.all([page.waitForRequest(/passkeys\/sign-in/), tap("Sign in with a passkey")]);
  await see("This device · has a passkey");
  const replay = await fetch(answer.url(), { method: "POST", headers: { "content-type": "application/json" }, body: answer.postData() });
  assert.deepEqual([replay.status, replay.headers.get("set-cookie")], [403, null]);
  await tap("Add a passkey");
  await see("has a passkey for you already");
});

test("a phone is added by its camera, is shut out with its passkey, and comes back with a link", async (t) => {
  const desk = await setUpAgent(t);
  const { server, page, look, tap, see } = desk;
  await authenticator(desk);
  await page.goto(`${server.origin}/account/devices`);
  await tap("Add a passkey");
  await see("Made in Chrome on Linux");
  await tap("Add a phone");
  await tap("Use my passkey");
  await page.locator(".qr").waitFor();
  await look("add-phone");

  const phone = await desk.another({ userAgent: "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148" });
  await authenticator(phone);
  await phone.page.goto(await scan(page));
  await phone.tap("Sign in");
  await phone.tap("Create a passkey");
  await phone.see("Your passkey is ready.");
  await phone.tap("Ada");
  await phone.send("!echo private");
  await phone.reaches("idle");

  await tap("Back");
  await page.getByLabel("What the token is for").fill("Backups 🔥 نسخ");
  await tap("New token");
  await see("before you make a token");
  await look("proof");
  await tap("Use my passkey");
  await see("Copy it now");
  await look("token");
  const headers = { authorization: `Bearer ${await page.locator("pre").textContent()}` };
  await tap("Done");
  await see("Backups 🔥 نسخ");
  await look("devices");
  assert.equal((await fetch(`${server.origin}/api/v1/me`, { headers })).status, 200);
  await tap("Revoke");
  await until("the token is refused", async () => (await fetch(`${server.origin}/api/v1/me`, { headers })).status === 401);

  assert.match(await page.locator("form", { hasText: "This device uses it" }).textContent(), /Made in Chrome on Linux/);
  await tap("It’s lost");
  await tap("Use my passkey");
  await see("It is shut out.");
  await phone.see("Welcome to Ingle");
  await until("it keeps no page", () => phone.page.evaluate(async () => !(await caches.has("pages"))));
  await phone.tap("Sign in with a passkey");
  await phone.see("it has been removed");
  await phone.signIn();
  await phone.see("Create a passkey");
});

test("a stolen session makes no token, link, passkey or admin, and can't use a proof again", async (t) => {
  const phone = await setUp(t);
  const { server, page, context, tap, see, signIn } = phone;
  await authenticator(phone);
  await signIn();
  await tap("Create a passkey");
  await see("Your passkey is ready.");
  server.cli(["user", "add", "eve"]);
  await page.goto(`${server.origin}/account/devices`);
  await page.getByLabel("What the token is for").fill("Mine");
  await tap("New token");
  const [proved] = await Promise.all([page.waitForRequest((request) => request.postData()?.includes("proof=")), tap("Use my passkey")]);
  await see("Copy it now");

  const cookie = (await context.cookies()).map(({ name, value }) => `${name}=${value}`).join("; ");
  const [passkey] = JSON.parse(server.cli(["passkey", "list", "--json"]));
  const proof = new URLSearchParams(proved.postData()).get("proof");
  for (const [path, fields] of [
    ["/account/tokens", { name: "Stolen" }],
    ["/account/tokens", { name: "Stolen", proof }],
    ["/account/link"],
    ["/account/passkeys/challenge"],
    [`/account/passkeys/${passkey.id}/remove`],
    ["/admin/metrics-token"],
    ["/invite", { name: "thief" }],
    ["/people/eve/standing", { role: "admin" }],
    ["/people/eve/standing", { disabled: "false" }],
  ]) {
    const answer = await fetch(server.origin + path, { method: "POST", headers: { cookie }, body: new URLSearchParams(fields), redirect: "manual" });
    assert.equal(answer.status, 403, path);
    assert.match(await answer.text(), /Use your passkey before you/);
  }
  assert.deepEqual(JSON.parse(server.cli(["token", "list", "--json"])).map(({ name }) => name), ["Mine"]);
  // A token is a program's, and needs no passkey.
  assert.equal((await server.api("POST", "/links")).user, "admin");
});

test("an owner who opens an invitation stays who they are, and the guest gets in although a reply is lost", async (t) => {
  const { server, page, look, tap, see, another } = await setUpAgent(t);
  const { url } = JSON.parse(server.cli(["user", "invite", "Kim", "--model", "test/scripted", "--json"]));
  await page.goto(url);
  await see("This is an invitation for Kim");
  await look("invitation-as-owner");
  await tap("Stay signed in as admin");
  await see("Ada");

  const guest = await another();
  await guest.page.goto(url);
  await guest.look("invitation-as-guest");
  const loseTheReply = async (route) => {
    await fetch(url, { method: "POST", body: new URLSearchParams(route.request().postData()), redirect: "manual" });
    await route.abort();
  };
  await guest.page.route(url, loseTheReply, { times: 1 });
  await Promise.all([guest.page.waitForURL(/^chrome-error:/).catch(() => {}), guest.tap("Sign in")]);
  const again = await guest.context.newPage();
  await again.goto(url);
  await again.getByText("It has been used").waitFor();
  await tapOn(again.getByRole("button", { name: "Sign in" }));
  await again.getByText("Hello, I’m").waitFor();
});

test("an invitee lands in a working chat, and the admin can take the provider back", async (t) => {
  const { model, server, page, look, tap, see, another } = await setUpAgent(t);
  await page.goto(`${server.origin}/people`);
  await tap("Invite someone");
  await page.getByLabel("Their name").fill("نور 🌙");
  await look("invite");
  await tap("Make the invitation");
  await look("invitation");

  const guest = await another();
  await guest.page.goto(server.origin);
  await guest.page.getByLabel("Code").fill(await page.locator(".short-code").textContent());
  await guest.tap("Sign in");
  await guest.see("Hello, I’m");
  await model.script({ text: "Welcome." });
  await guest.send("Hello");
  await guest.see("Welcome.");

  await tap("Back");
  await tapOn(page.getByText("Member · test"));
  await see("sudo ingle link 'نور 🌙'");
  await look("people");
  await page.getByLabel("test").uncheck();
  await tap("Save");
  await see("no provider");
  await guest.send("Again");
  await guest.see("There is no provider called test");

  await guest.page.goto(`${server.origin}/account`);
  const [warning] = await Promise.all([guest.page.waitForEvent("dialog"), guest.tap("Sign out")]);
  assert.match(warning.message(), /no passkey/);
});

test("at a bare IP address a link signs in, and the page says what passkeys lack", async (t) => {
  const { server, page, look, see, tap, signIn } = await setUp(t);
  await signIn(server.origin.replace("localhost", "127.0.0.1"));
  await see(`Passkeys are made for ${server.origin}, and this is http://127.0.0.1`);
  await see("They need a host name");
  assert.equal(await page.getByText("Create a passkey").count(), 0);
  await look("no-passkeys");
  await tap("Not now");
  await page.locator("#passkey-offer").waitFor({ state: "detached" });
});

test("through nginx, a reply streams, a terminal runs, and a passkey signs in, even after a restore", async (t) => {
  const phone = await setUpAgent(t, { args: ["--ignore-certificate-errors"] });
  const { server, model, page, tap, see, send, signIn } = phone;
  const settings = await startNginx(t, server);
  // An open page would go to the sign-in page by itself, whenever it found that it had no cookie.
  await page.goto("about:blank");
  await server.kill();
  await server.start(settings);
  server.origin = settings.INGLE_PUBLIC_URL;
  await phone.context.clearCookies();
  await authenticator(phone);
  await signIn();
  await tap("Create a passkey");
  await see("Your passkey is ready.");

  await page.goto(`${server.origin}/agents/Ada`);
  await tap("Terminal");
  await see("root@");
  await page.getByLabel("Type in").focus();
  await page.keyboard.insertText("echo $((6 * 7))th\n");
  await see("42th");
  await page.goto(`${server.origin}/agents/Ada`);
  await model.script({ text: "Half a reply", hold: true });
  await send("Go");
  await see("Half a");
  await model.release();
  await phone.reaches("idle");

  await signOut(phone);
  const backup = join(server.data, "../backup.age");
  server.cli(["backup", backup, "--no-disks"], "a pass phrase");
  await server.kill();
  server.cli(["restore", backup, "--replace"], "a pass phrase");
  await server.start(settings);
  await tap("Sign in with a passkey");
  await page.locator("#toast", { hasText: "restored from a backup" }).waitFor();
  await page.reload();
  await phone.look("sign-in-restored");
  await page.goto(JSON.parse(server.cli(["link", "--json"])).url);
  await tap("Sign in");
  await see("admin’s passkey");
  await page.getByLabel("admin’s Chrome on Linux").uncheck();
  await phone.look("confirm-restore");
  await tap("Let those that are ticked in");
  await see("The restore is confirmed.");
  assert.equal(JSON.parse(server.cli(["device", "list", "--json"])).length, 1);
  await signOut(phone);
  await tap("Sign in with a passkey");
  await page.waitForURL(`${server.origin}/`);
  await see("Ada");
});
