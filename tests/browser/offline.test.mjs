import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { test } from "node:test";

import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

const isKept = (page, text) =>
  until(`"${text}" is kept`, () => page.evaluate(async (words) => (await (await caches.match(location.pathname))?.text())?.includes(words), text));
const unsent = (page) => page.evaluate(async () => (await import(`/static/${document.documentElement.dataset.version}/outbox.js`)).unsent());

test("it can be installed, is read offline, sends what was written there once, and leaves nothing at sign-out", async (t) => {
  const { model, server, context, page, look, tap, see, reaches, send, said } = await setUpAgent(t, { wholeBrowser: true });
  await model.script({ text: "One." }, { text: "Two." }, { text: "Three." });
  await send("First");
  await see("One.");
  await reaches("idle");
  await isKept(page, "One.");
  const conversation = page.url();
  const { installabilityErrors } = await (await context.newCDPSession(page)).send("Page.getInstallabilityErrors");
  assert.deepEqual(installabilityErrors.filter(({ errorId }) => errorId !== "in-incognito"), []);
  await page.goto(server.origin);
  await isKept(page, "One.");

  await context.setOffline(true);
  await server.kill();
  await page.goto(`${server.origin}/account`);
  await see("Ingle is out of reach");
  await look("out-of-reach");
  await tap("Go to your agents");
  await see("This is how things last stood.");
  await tap("Ada");
  await send("!echo second >>log");
  await send("Third");
  await send("!rm -r mistake");
  await page.locator(".unsent", { hasText: "mistake" }).getByText("Waiting for a connection").waitFor();
  // The second tap of a double one lands on another message.
  await page.getByText("Discard").evaluateAll((buttons) => [buttons[2], buttons[1]].forEach((button) => button.click()));
  await page.getByText("mistake").waitFor({ state: "detached" });
  await page.getByLabel("Message").fill("Half a thought");
  await page.reload();
  await see("Waiting for a connection");
  await see("Reconnecting…");
  await look("offline");

  // The first copy of each is stored, and its answer is lost on the way back.
  const seen = new Set();
  await page.route(conversation, async (route) => {
    const body = route.request().postData();
    if (!body || seen.has(body)) return route.continue();
    await route.fetch();
    seen.add(body);
    return route.abort();
  });
  await server.start();
  await context.setOffline(false);
  await see("Two.");
  await until("the outbox is empty", async () => (await unsent(page)).length === 0);
  await reaches("idle");
  assert.deepEqual([await said(), seen.size], [["First", "One.", "!echo second >>log", "Third", "Two."], 2]);
  assert.equal(server.cli(["exec", "Ada", "--", "cat", "log"]), "second");
  assert.equal(await page.locator(".unsent").count(), 0);
  assert.equal(await page.getByLabel("Message").inputValue(), "Half a thought");

  await page.goto(`${server.origin}/account`);
  await context.setOffline(true);
  await tap("Sign out");
  await see("Ingle can’t be reached");
  assert.ok(await page.evaluate(() => caches.has("pages")));
  await context.setOffline(false);
  await tap("Sign out");
  await see("Welcome to Ingle");
  assert.deepEqual(await page.evaluate(async () => [Object.keys(localStorage).filter((key) => key !== "browser key"), await caches.has("pages")]), [[], false]);
});

test("a link from another site or port opens the installed app, and a frame or a form there is refused", async (t) => {
  const { server, page, tap, see } = await setUpAgent(t);
  await page.waitForFunction(() => navigator.serviceWorker.controller);
  const address = `${server.origin}/agents/Ada`;
  const html = `<a href="${address}">Open Ingle</a> <iframe src="${address}?framed"></iframe>
    <form method="post" action="${address}"><button name="text" value="!true">Post</button></form>`;
  const site = createServer((_, answer) => answer.writeHead(200, { "content-type": "text/html" }).end(html)).listen(0, "127.0.0.1");
  await once(site, "listening");
  t.after(() => site.close().closeAllConnections());

  // Ingle is at localhost, so the first is another port of the same site, and the second is another site.
  for (const host of ["localhost", "127.0.0.1"]) {
    const elsewhere = `http://${host}:${site.address().port}`;
    const [framed] = await Promise.all([page.waitForResponse(`${address}?framed`), page.goto(elsewhere)]);
    assert.equal(framed.status(), 403);

    const [linked] = await Promise.all([page.waitForResponse(address), tap("Open Ingle")]);
    assert.deepEqual([linked.status(), linked.fromServiceWorker()], [200, true]);
    await page.getByLabel("Message").waitFor();

    await page.goto(elsewhere);
    await tap("Post");
    await see("came from another site");
  }
});

test("messages and files are kept and sent after the system has closed the database, or while it will not open", async (t) => {
  const { model, server, context, page, faults, look, see, reaches, send, said } = await setUpAgent(t);
  await model.script({ text: "One." }, { text: "Two." }, { text: "Three." }, { text: "Four." });
  await send("First");
  await see("One.");
  await reaches("idle");
  await isKept(page, "One.");

  // As iOS does to an app in the background. After some closings, it also refuses to open the database again.
  await page.addInitScript(() => {
    const { open } = IDBFactory.prototype;
    window.connections = [];
    IDBFactory.prototype.open = function (name) {
      if (window.isDatabaseLost) throw new DOMException("Connection to Indexed Database server lost.", "UnknownError");
      const opening = open.call(this, name);
      opening.addEventListener("success", () => window.connections.push(opening.result));
      return opening;
    };
  });
  const closeDatabase = async ({ isLost }) => {
    await page.waitForFunction(() => window.connections.length > 0);
    await page.evaluate((lost) => {
      window.isDatabaseLost = lost;
      for (const connection of window.connections) connection.close();
    }, isLost);
  };
  const keptFiles = () => page.evaluate(async () => (await import(`/static/${document.documentElement.dataset.version}/database.js`)).keptUnder("files").then((all) => all.length));
  await page.reload();

  await closeDatabase({ isLost: false });
  await page.locator("#composer [type=file]").setInputFiles({ name: "list.txt", mimeType: "text/plain", buffer: Buffer.from("eggs") });
  await until("the file is kept", async () => (await keptFiles()) === 1);
  await page.reload();
  await page.getByLabel("Remove list.txt").waitFor();
  await closeDatabase({ isLost: false });
  await send("Second");
  await see("Two.");
  await reaches("idle");
  assert.equal(server.cli(["exec", "Ada", "--", "cat", "uploads/list.txt"]), "eggs");

  await closeDatabase({ isLost: true });
  await send("Third");
  await see("Three.");
  await reaches("idle");
  await context.setOffline(true);
  await send("Fourth");
  await see("Stay on this page");
  await look("unsaved");

  // What waited in the page is saved once the database is back, and so outlasts a reload.
  await page.evaluate(() => (window.isDatabaseLost = false));
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await page.getByText("Stay on this page").waitFor({ state: "detached" });
  await page.reload();
  await context.setOffline(false);
  await see("Four.");
  assert.deepEqual([await said(), faults], [["First", "One.", "Second", "Two.", "Third", "Three.", "Fourth", "Four."], []]);
});

test("two devices stay in step, through a lock screen and a restart", async (t) => {
  const one = await setUpAgent(t);
  const { model, server } = one;
  const other = await one.another();
  await other.signIn();
  await model.script({ text: "One." }, { text: "Two, which is long.", hold: true }, { text: "Lost half way.", hold: true }, { text: "Three." });
  await one.send("First");
  await other.see("One.");
  await other.page.locator("main .unread").waitFor({ state: "detached" });
  await other.tap("Ada");
  await other.reaches("idle");

  await other.setHidden(true);
  await one.send("Second");
  await one.see("Two, whic");
  assert.deepEqual(await other.said(), ["First", "One."]);
  await other.setHidden(false);
  await other.see("Two, whic");
  await model.release();
  await other.reaches("idle");

  await other.send("Third");
  await one.see("Lost ha");
  await server.kill();
  await server.start();
  for (const { see, reaches, said, faults } of [one, other]) {
    await see("Three.");
    await reaches("idle");
    assert.deepEqual([await said(), faults], [["First", "One.", "Second", "Two, which is long.", "Third", "Three."], []]);
  }
  const id = one.page.url().split("/").pop();
  server.cli(["conversation", "rename", id, "Counting"]);
  await other.see("Counting");
  await one.page.getByLabel("Message").fill("Half a thought");
  server.cli(["conversation", "delete", id]);
  await other.page.waitForURL(`${server.origin}/`);
  await one.page.waitForURL(/agents/);
  assert.equal(await one.page.getByLabel("Message").inputValue(), "Half a thought");
});

test("a message that is refused comes back to be mended", async (t) => {
  const { page, look, tap, see, send } = await setUpAgent(t);
  await send("!");
  await see("Not sent. Put a command after the !");
  await look("refused");
  await tap("Edit");
  await until("it is in the box", async () => (await page.getByLabel("Message").inputValue()) === "!");
});

test("behind a proxy, a new version takes over whole, and an error page of the proxy's is no end", async (t) => {
  const { server, another } = await setUpAgent(t);
  const version = (await (await fetch(`${server.origin}/sw.js`)).text()).match(/"version":"(\w+)"/)[1];
  let claimed = "0123456789ab";
  const proxy = createServer((asked, answer) => {
    const headers = { ...asked.headers, "accept-encoding": "identity" };
    const onward = request(server.origin + asked.url, { method: asked.method, headers }, (response) => {
      answer.writeHead(response.statusCode, response.headers);
      response.on("data", (piece) => answer.write(piece.toString("latin1").replaceAll(version, claimed), "latin1"));
      response.on("close", () => answer.end());
    });
    asked.pipe(onward).on("error", () => answer.headersSent || answer.writeHead(502).end("Bad gateway"));
    answer.on("close", () => onward.destroy());
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  t.after(() => proxy.close().closeAllConnections());

  const { page, tap, see, send, signIn } = await another();
  await signIn(`http://localhost:${proxy.address().port}`);
  await tap("Ada");
  await send("!echo kept");
  await page.waitForURL(/conversations/);
  await isKept(page, "0123456789ab");
  await page.getByLabel("Message").fill("Half a thought");
  await server.kill();
  claimed = version;
  await server.start();
  await page.locator(`html[data-version="${version}"]`).waitFor({ state: "attached" });
  await until("only the new version is kept", async () => (await page.evaluate(() => caches.keys())).sort().join() === `pages,shell ${version}`);
  await isKept(page, version);

  await server.kill();
  await page.reload();
  await see("Reconnecting…");
  assert.equal(await page.getByLabel("Message").inputValue(), "Half a thought");
});

test("what another app shares waits in an agent's composer", async (t) => {
  const { model, server, page, look, tap, see, reaches } = await setUpAgent(t);
  await page.waitForFunction(() => navigator.serviceWorker.controller);
  const { share_target: target } = await (await fetch(`${server.origin}/manifest.webmanifest`)).json();
  await page.evaluate(({ action, method, enctype, params }) => {
    const form = Object.assign(document.body.appendChild(document.createElement("form")), { action, method, enctype });
    const field = (properties) => form.append(Object.assign(document.createElement("input"), properties));
    const handed = new DataTransfer();
    handed.items.add(new File(["flour"], "recipe.txt"));
    field({ name: params.text, value: "Look: https://example.org/bread" });
    field({ name: params.url, value: "https://example.org/bread" });
    field({ name: params.files[0].name, type: "file", files: handed.files });
    form.submit();
  }, target);
  await see("recipe.txt");
  await look("share");
  await tap("Ada");
  await page.getByLabel("Remove recipe.txt").waitFor();
  assert.equal(await page.getByLabel("Message").inputValue(), "Look: https://example.org/bread");
  await model.script({ text: "Bread." });
  await tap("Send");
  await reaches("idle");
  assert.equal(server.cli(["exec", "Ada", "--", "cat", "uploads/recipe.txt"]), "flour");
});

test("a browser that says it is offline sends forms and messages while Ingle answers", async (t) => {
  const { server, context, page, tap, see, send, reaches } = await setUpAgent(t);
  await context.addInitScript(() => Object.defineProperty(navigator, "onLine", { get: () => false }));
  await page.reload();
  await send("!echo first");
  await page.waitForURL(/conversations/);
  await reaches("idle");

  const isMessage = (route) => route.request().method() === "POST" && route.request().postData()?.includes("second");
  await page.route(page.url(), async (route) => {
    if (!isMessage(route)) return route.continue();
    await route.fetch();
    return route.abort();
  });
  await send("!echo second");
  await until("the message is noted as one that may have arrived", async () => (await unsent(page))[0]?.mayHaveArrived);
  await page.unrouteAll({ behavior: "ignoreErrors" });

  await page.goto(`${server.origin}/account`);
  await until("Ingle has answered", () =>
    page.evaluate(async () => !(await import(`/static/${document.documentElement.dataset.version}/net.js`)).isCutOff()));
  await until("the outbox is empty", async () => (await unsent(page)).length === 0);
  await tap("Sign out");
  await see("Welcome to Ingle");
});
