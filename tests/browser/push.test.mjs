// Chromium's own push service is on the internet, so a receiver on loopback stands in for it. What that decrypts is handed
// to the real service worker.

import assert from "node:assert/strict";
import { createECDH, createPublicKey, randomBytes, verify } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import ece from "http_ece";

import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

function checkSender(authorization, audience) {
  const [, signed, signature, key] = authorization.match(/^vapid t=(.+)\.([\w-]+), k=([\w-]+)$/);
  const [x, y] = [1, 33].map((start) => Buffer.from(key, "base64url").subarray(start, start + 32).toString("base64url"));
  const publicKey = createPublicKey({ format: "jwk", key: { kty: "EC", crv: "P-256", x, y } });
  assert.ok(verify("sha256", Buffer.from(signed), { key: publicKey, dsaEncoding: "ieee-p1363" }, Buffer.from(signature, "base64url")));
  const { aud, exp, sub } = JSON.parse(Buffer.from(signed.split(".")[1], "base64url"));
  assert.deepEqual([aud, exp * 1000 > Date.now(), exp * 1000 < Date.now() + 86_400_000, /localhost/.test(sub)], [audience, true, true, false]);
  return key;
}

async function setUpPush(t) {
  const [privateKey, authSecret] = [createECDH("prime256v1"), randomBytes(16)];
  const keys = { p256dh: privateKey.generateKeys("base64url"), auth: authSecret.toString("base64url") };
  const [received, statuses] = [[], []];
  const receiver = createServer(async (request, response) => {
    received.push({ headers: request.headers, sealed: await buffer(request) });
    response.writeHead(statuses.shift() ?? 201).end();
  }).listen(0, "127.0.0.1");
  await once(receiver, "listening");
  t.after(() => receiver.close().closeAllConnections());
  const host = `127.0.0.1:${receiver.address().port}`;
  const world = await setUpAgent(t, { variables: () => ({ INGLE_PUSH_HOSTS: host }), wholeBrowser: true, permissions: ["notifications"], timezoneId: "Asia/Kolkata" });
  const { server, context, page, tap, see } = world;

  await context.addInitScript((subscription) => {
    PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
      localStorage.setItem("subscribed with", btoa(String.fromCharCode(...applicationServerKey)));
      return { toJSON: () => subscription };
    };
  }, { endpoint: `http://${host}/phone`, keys });
  await page.goto(`${server.origin}/account/notifications`);
  await tap("Turn on");
  await see("On for this device");
  const key = Buffer.from(await page.evaluate(() => localStorage.getItem("subscribed with")), "base64").toString("base64url");

  async function next() {
    const { headers, sealed } = await until("a push comes", () => received.shift());
    assert.deepEqual([checkSender(headers.authorization, `http://${host}`), headers["content-encoding"], headers.ttl > 0], [key, "aes128gcm", true]);
    assert.ok(sealed.length < 3000);
    return JSON.parse(ece.decrypt(sealed, { version: "aes128gcm", privateKey, authSecret }));
  }
  return { ...world, next, statuses, nextBody: async () => (await next()).notification.body };
}

test("a push comes when the user is not looking, and a tap on it opens the conversation", async (t) => {
  const { model, server, context, page, look, tap, see, send, reaches, setHidden, next, nextBody } = await setUpPush(t);
  await tap("Send a test");
  assert.equal(await nextBody(), "Notifications work on this device.");
  await see("Sent");
  await look("notifications");

  await page.goto(`${server.origin}/agents/Ada`);
  await model.script({ text: "Seen as it came.", hold: true }, { text: "**Done** while you were away. 🔥", hold: true });
  await send("One");
  // A push waits only three seconds for a page to show the reply, so the page must have loaded before that ends.
  await see("Seen as");
  await model.release();
  await reaches("idle");
  await until("it has been read", async () => !(await server.api("GET", "/overview")).items[0].unread);
  const conversation = page.url();
  const ask = (text) => server.cli(["ask", "Ada", text, "--detach"]);
  await model.script({ text: "Elsewhere." });
  await send("Two");
  await see("Done");
  await setHidden(true);
  await model.release();
  const push = await next();
  assert.deepEqual([push.notification.title, push.notification.body, push.notification.navigate], ["Ada", "Done while you were away. 🔥", conversation]);

  await page.goto(`${server.origin}/account`);
  const cdp = await context.newCDPSession(page);
  const [{ registrations }] = await Promise.all([new Promise((resolve) => cdp.once("ServiceWorker.workerRegistrationUpdated", resolve)), cdp.send("ServiceWorker.enable")]);
  const [worker] = context.serviceWorkers();
  // Chromium drops a notification if it is asked for the list while it is still putting that one up.
  await worker.evaluate(() => {
    const show = self.registration.showNotification.bind(self.registration);
    self.registration.showNotification = (...given) => show(...given).then(() => { self.hasShown = true; });
  });
  await cdp.send("ServiceWorker.deliverPushMessage", { origin: server.origin, registrationId: registrations[0].registrationId, data: JSON.stringify(push) });
  await until("it has been put up", () => worker.evaluate(() => self.hasShown));
  await until("it is shown", () => worker.evaluate(async () => (await self.registration.getNotifications())[0]?.body.startsWith("Done")));
  await worker.evaluate(async () => self.dispatchEvent(new self.NotificationEvent("notificationclick", { notification: (await self.registration.getNotifications())[0] })));
  await page.waitForURL(conversation);

  ask("Three");
  assert.equal(await nextBody(), "Elsewhere.");
  await model.script({ refusal: [400, "Out of credit"] }, { calls: [bash(`tools notify ${"🔥".repeat(400)}; tools secret request TOKEN --host example.com; sleep 1000`)] });
  ask("Four");
  assert.match(await nextBody(), /^Failed: .*Out of credit/);
  ask("Five");
  assert.deepEqual([await nextBody(), await nextBody()].sort().map((body) => body.slice(0, 10)), ["Wants to h", "🔥".repeat(5)]);
});

test("a push waits out quiet hours, a restart and a service that is down, and one that is gone is dropped", async (t) => {
  const { server, page, tap, see, nextBody, statuses } = await setUpPush(t);
  const clock = (hours) => new Date(Date.now() + hours * 3_600_000).toLocaleTimeString("en-GB", { timeZone: "Asia/Kolkata", timeStyle: "short" });
  await page.getByLabel("Hold notifications back").check();
  await page.getByLabel("From").fill(clock(-1));
  await page.getByLabel("Until").fill(clock(1));
  await tap("Save");
  await until("they are set", async () => (await server.api("GET", "/push")).quiet_hours);
  server.cli(["exec", "Ada", "--", "tools", "notify", "Held", "back"]);

  // A later push for a member who has no quiet hours shows that this one's time has passed.
  server.cli(["user", "add", "kim"]);
  server.cli(["agent", "create", "Bo", "--owner", "kim"]);
  const [{ endpoint }] = (await server.api("GET", "/push")).subscriptions;
  const { keys } = await page.evaluate(async () => (await PushManager.prototype.subscribe({ applicationServerKey: [] })).toJSON());
  const headers = { authorization: `Bearer ${server.cli(["token", "create", "kim"])}`, "content-type": "application/json" };
  const subscriptions = `${server.origin}/api/v1/push/subscriptions`;
  const kims = await (await fetch(subscriptions, { method: "POST", headers, body: JSON.stringify({ endpoint: `${endpoint}2`, keys }) })).json();
  server.cli(["--as", "kim", "exec", "Bo", "--", "tools", "notify", "Later"]);
  assert.equal(await nextBody(), "Later");
  // A server that dies before it has noted a push's arrival sends it again.
  assert.equal((await fetch(`${subscriptions}/${kims.id}`, { method: "DELETE", headers })).status, 204);

  await server.kill();
  await server.start();
  statuses.push(503, 201, 410);
  server.cli(["push", "quiet", "--off"]);
  assert.deepEqual([await nextBody(), await nextBody()], ["Held back", "Held back"]);
  await tap("Send a test");
  await see("The browser has dropped its subscription");
  assert.deepEqual((await server.api("GET", "/push")).subscriptions, []);
});
