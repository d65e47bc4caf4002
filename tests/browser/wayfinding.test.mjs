// Getting about: where Back leads, lists that keep up, and what a form says when it has been sent.

import assert from "node:assert/strict";
import test from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

test("Back returns to the conversation or the console that opened a page, and otherwise goes up", async (t) => {
  const { page, server, tap, see, send, choose } = await setUpAgent(t);
  await send("!mkdir inner");
  await page.locator(".worked").waitFor();
  const conversation = page.url();
  await choose("Files");
  await tap("inner");
  await page.waitForURL(/inner/);
  await tap("Back");
  await page.waitForURL((url) => !url.href.includes("inner"));
  await tap("Back");
  await page.waitForURL(conversation);

  await choose("Settings");
  await tap("Network");
  await see("Add a rule");
  await tap("Back");
  await page.waitForURL(/settings$/);
  await tap("Back");
  await page.waitForURL(conversation);

  await choose("All conversations");
  await tap("Settings");
  await page.waitForURL(/settings$/);
  await tap("Back");
  await page.waitForURL(`${server.origin}/agents/Ada`);

  await page.goto(`${server.origin}/admin`);
  await tap("People");
  await page.waitForURL(/people$/);
  await tap("Back");
  await page.waitForURL(`${server.origin}/admin`);
});

test("an agent's page shows a conversation that begins elsewhere, and its end, and keeps what is being typed", async (t) => {
  const { page, server, model, see } = await setUpAgent(t);
  await page.getByLabel("Message").fill("Half a thought");
  await model.script({ text: "Take an umbrella.", hold: true });
  server.cli(["ask", "Ada", "The weather", "--detach"]);
  await see("Working");
  await model.release();
  await see("Take an umbrella.");
  await page.locator("main .badge").waitFor({ state: "detached" });
  assert.equal(await page.getByLabel("Message").inputValue(), "Half a thought");
});

test("a form says that it has been saved only if it has, and a removal asks first", async (t) => {
  const { page, server, tap, see } = await setUpAgent(t);
  await page.goto(`${server.origin}/agents/Ada/secrets`);
  const add = async (name) => {
    for (const [label, value] of [["Name", name], ["Value", "long enough"], ["Hosts", "git.example.com"]]) await page.getByLabel(label, { exact: true }).fill(value);
    await tap("Save");
  };
  await add("not a name");
  await page.locator("main .alert").waitFor();
  await page.waitForLoadState();
  assert.equal(await page.locator("#toast").textContent(), "");
  await add("TOKEN");
  await see("Saved.");
  await tapOn(page.locator("summary", { hasText: "TOKEN" }));
  const [question] = await Promise.all([page.waitForEvent("dialog"), tap("Remove")]);
  assert.match(question.message(), /^Remove TOKEN/);
});

test("Create does not cover the last field of a new agent", async (t) => {
  const { page, server } = await setUpAgent(t);
  await page.goto(`${server.origin}/new-agent`);
  await tapOn(page.getByText("Start from a git repository"));
  await until("the field is clear of it", async () => {
    const [field, button] = await Promise.all([page.getByLabel("A token").boundingBox(), page.getByRole("button", { name: "Create" }).boundingBox()]);
    return field.y + field.height < button.y;
  });
});
