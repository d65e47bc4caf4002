import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

/**
 * Signed in through a bad link. Every request reaches the server. `link.answers` says what becomes of the answers to forms,
 * messages and uploads: "pass", "hold" or "lose". While `link.isSilent`, streams carry nothing, and stay open.
 */
async function setUpBadLink(t) {
  const { server, model, another } = await setUpAgent(t);
  const link = { answers: "pass", isSilent: false, held: [] };
  const proxy = createServer((asked, answer) => {
    const onward = request(server.origin + asked.url, { method: asked.method, headers: asked.headers }, (response) => {
      const pass = () => {
        answer.writeHead(response.statusCode, response.headers);
        // A stream that has lost a piece carries nothing more. TCP never delivers what comes after a gap.
        let hasLostAPiece = false;
        response.on("data", (piece) => {
          hasLostAPiece ||= link.isSilent && asked.url.includes("/stream");
          if (!hasLostAPiece) answer.write(piece);
        });
        response.on("end", () => answer.end());
      };
      const isAnAction = asked.method === "POST" && !/\/(hello|preview|wake|read|seen)\b/.test(asked.url);
      if (!isAnAction || link.answers === "pass") pass();
      else if (link.answers === "hold") link.held.push(pass);
      else answer.destroy();
    });
    asked.pipe(onward).on("error", () => answer.destroy());
    answer.on("close", () => onward.destroy());
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  t.after(() => proxy.close().closeAllConnections());
  link.mend = () => {
    link.answers = "pass";
    for (const pass of link.held.splice(0)) pass();
  };

  const origin = `http://localhost:${proxy.address().port}`;
  const device = await another();
  await device.signIn(origin);

  /** Does `action`, answers the question that it raises, and returns that. */
  async function asks(action, { yes }) {
    const questions = [];
    device.page.removeAllListeners("dialog");
    device.page.on("dialog", (dialog) => (yes ? dialog.accept() : dialog.dismiss()).then(() => questions.push(dialog.message())));
    await action();
    await until("a question has been asked", async () => questions.length > 0);
    return questions[0];
  }
  return { ...device, server, model, link, asks, open: (path) => device.page.goto(origin + path) };
}

test("a form acts once under a double tap, a reload and a lost answer, and a question names what would go", async (t) => {
  const { server, page, link, open, asks, look, tap, see } = await setUpBadLink(t);
  const count = async (list) => (await server.api("GET", list)).items.length;

  /** The second tap comes when the server has dealt with the first, whose answer is still on its way. */
  async function tapTwice(name) {
    const button = page.getByRole("button", { name, exact: true });
    await button.scrollIntoViewIfNeeded();
    const { x, y } = await button.boundingBox();
    link.answers = "hold";
    for (const taps of [1, 2]) {
      await page.touchscreen.tap(x + 20, y + 20);
      await until(`tap ${taps} has been dealt with`, async () => link.held.length === taps);
    }
    link.mend();
  }

  await open("/agents/Ada/schedules/new");
  await page.getByLabel("Task").fill("Water the ferns");
  await tapTwice("Save");
  await see("Run now");
  assert.equal(await count("/schedules"), 1);
  for (const name of ["Pause", "Resume", "Pause"]) await tap(name);
  await see("Paused");

  async function addWebhook() {
    await tapOn(page.getByText("Add a webhook"));
    await page.getByLabel("What to do").fill("Look into it");
    await tap("Add the webhook");
  }
  link.answers = "lose";
  await addWebhook();
  await until("the browser shows its error page", async () => page.url().startsWith("chrome-error:"));
  assert.equal(await count("/agents/Ada/webhooks"), 1);
  link.mend();
  await page.goBack();
  await addWebhook();
  await see("/hooks/");
  const address = await page.locator("pre").first().textContent();
  await page.reload();
  assert.deepEqual([await page.locator("pre").first().textContent(), await count("/agents/Ada/webhooks")], [address, 1]);

  server.cli(["secret", "set", "TOKEN", "--agent", "Ada", "--host", "old.test"], "first value");
  await open("/agents/Ada/secrets");
  await tapOn(page.getByText("Add a secret"));
  await page.getByLabel("Name").fill("TOKEN");
  await page.getByLabel("Value", { exact: true }).fill("second value");
  await page.getByLabel("Hosts").fill("new.test");
  assert.match(await asks(() => tap("Save"), { yes: false }), /^Replace the secret TOKEN, for old.test/);
  assert.deepEqual((await server.api("GET", "/agents/Ada/secrets")).items[0].hosts, ["old.test"]);
  await asks(() => tap("Save"), { yes: true });
  await page.locator("summary", { hasText: "new.test" }).waitFor();

  server.cli(["user", "invite", "kim", "--model", "test/scripted"]);
  await open("/people");
  await tapOn(page.locator("summary", { hasText: "kim" }));
  await page.locator("[open]").getByLabel("test").uncheck();
  await page.locator("[open]").getByLabel("Limit on agents").fill("3");
  await look("person");
  await tap("Save");
  await see("no provider");
  assert.equal((await server.api("GET", "/users")).items.find(({ name }) => name === "kim").most_agents, 3);
  await tapOn(page.locator("summary", { hasText: "admin" }));
  await page.locator("[open]").getByLabel("Role").selectOption("Member");
  assert.match(await asks(() => tap("Save"), { yes: false }), /^Make yourself, admin, a member/);

  await open("/agents/Ada/settings");
  await tapOn(page.getByText("Export or delete"));
  assert.match(await asks(() => tap("Delete for good"), { yes: false }), /^Delete Ada, with its conversations/);
  assert.equal(await count("/agents"), 1);
  await asks(() => tapTwice("Delete for good"), { yes: true });
  await see("No agents yet");
});

test("a bad network is owned up to: in a reply, for a message whose answer is lost, and in uploads", async (t) => {
  const { server, model, context, page, link, open, asks, look, tap, see, send, reaches } = await setUpBadLink(t);
  const sh = (script) => server.cli(["exec", "Ada", "--", "sh", "-c", script]);
  await model.script({ text: "One, which is long.", hold: true });
  await open("/agents/Ada");
  await send("First");
  await see("One, whic");

  link.isSilent = true;
  await page.getByText("Reconnecting…").waitFor({ timeout: 20_000 });
  link.answers = "lose";
  await send("!echo pay 100");
  await see("it may have arrived");
  await look("may-have-arrived");
  assert.match(await asks(() => tap("Edit"), { yes: false }), /may have reached the agent already/);
  assert.equal(await page.getByLabel("Message").inputValue(), "");
  await asks(() => tap("Discard"), { yes: true });
  await page.locator(".unsent").waitFor({ state: "detached" });
  link.isSilent = false;
  link.mend();
  await model.release();
  await page.reload();
  await reaches("idle");

  const file = (name) => ({ name, mimeType: "text/plain", buffer: Buffer.from("mine") });
  await open("/agents/Ada/files");
  sh("printf theirs >new.txt");
  const choose = (...names) => page.getByLabel("Upload").setInputFiles(names.map(file));
  const reloaded = page.waitForEvent("load");
  assert.match(await asks(() => choose("new.txt"), { yes: false }), /new.txt here already/);
  await reloaded;
  assert.equal(sh("cat new.txt"), "theirs");

  link.answers = "hold";
  await choose("a.txt", "b.txt", "c.txt");
  await until("the first has arrived", async () => link.held.length === 1);
  link.held.pop()();
  await until("the second has arrived", async () => link.held.length === 1);
  assert.match(await asks(() => tap("Back"), { yes: false }), /will not be uploaded: b.txt, c.txt/);
  await context.setOffline(true);
  for (const words of ["Uploaded: a.txt.", "b.txt failed", "c.txt failed"]) await see(words);
  await look("uploads-failed");
  link.mend();
  await context.setOffline(false);
  assert.match(await asks(() => tap("Try these again"), { yes: true }), /b.txt here already/);
  await page.getByRole("link", { name: "c.txt" }).waitFor();
  assert.equal(sh("cat a.txt b.txt c.txt"), "mineminemine");
});

test("a page of settings that has been open for a while saves only what was changed on it", async (t) => {
  const { server, page } = await setUpAgent(t);
  const save = async (screen) => {
    const answered = page.waitForResponse((response) => response.request().method() === "POST" && response.url().includes(screen));
    const reloaded = page.waitForEvent("load");
    await tapOn(page.locator("form[data-merge]").getByRole("button", { name: "Save" }));
    assert.equal((await answered).status(), 303);
    await reloaded;
    return server.api("GET", "/agents/Ada");
  };
  await page.goto(`${server.origin}/agents/Ada/tools`);
  server.cli(["agent", "set", "Ada", "--tool", "bash=deny"]);
  assert.equal((await save("/tools")).tools.bash, "deny");

  await page.goto(`${server.origin}/agents/Ada/settings`);
  await page.getByLabel("Instructions").fill("Be brief.");
  await server.api("PATCH", "/agents/Ada", { max_steps: 77, machine: { keep_awake: true } });
  const agent = await save("/settings");
  assert.deepEqual([agent.instructions, agent.max_steps, agent.machine.keep_awake], ["Be brief.", 77, true]);
});
