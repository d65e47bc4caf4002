import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { KEY, bash, setUp } from "./harness.mjs";

const REPLY = `I made **shopping.md**, with the dinners first:

| Day | Dinner | To buy |
| --- | --- | ---: |
| Monday | Lentil soup | 4 |
| Tuesday | Mushroom risotto | 3 |

To see it again:

\`\`\`sh
cat /workspace/shopping.md
\`\`\`

Shall I add breakfasts too?`;

test("from the printed link to a file that is still there after a restart", async (t) => {
  const { model, server, page, look, tap, see, reaches, choose, send } = await setUp(t);
  await page.goto(server.link);
  await look("link");
  await tap("Sign in");
  await see("No agents yet");
  await look("home-empty");

  await tap("Connect a model");
  await see("Ollama");
  await look("providers");
  await tap("llama.cpp");
  await page.getByLabel("Base URL").fill(`${model.url}/v1`);
  await page.getByLabel("API key").fill("sk-not-the-key");
  await tap("Test and save");
  await see("llama.cpp refused the key");
  await look("provider-refused");
  await page.getByLabel("API key").fill(KEY);
  await tap("Test and save");
  await see("It offers 5 models");
  await tapOn(page.getByText("Set a price"));
  for (const [label, value] of [["For the model", "scripted"], ["Input", "3"], ["Output", "15"]]) await page.getByLabel(label).fill(value);
  await tap("Set the price");
  await see("3 in, 15 out");
  await look("provider");

  await tap("scripted");
  await page.getByLabel("Name").fill("Kitchen");
  assert.equal(await page.locator("select[name=model]").inputValue(), "llama.cpp/scripted");
  await look("new-agent");
  await tap("Create");
  await see("Hello, I’m");
  await look("agent-empty");

  const write = ["write", JSON.stringify({ path: "shopping.md", content: "- lentils\n- rice\n" })];
  await model.script({ thinking: "Two dinners, one list.", calls: [write, bash("wc -l shopping.md")] }, { text: REPLY, hold: true });
  await send("Plan two dinners and make me a shopping list");
  await page.locator("#draft strong", { hasText: "shopping.md" }).waitFor();
  assert.equal(await page.getByText("breakfasts").count(), 0);
  await look("streaming");
  await model.release();
  await reaches("idle");
  assert.equal(await page.locator("table").count(), 1);
  await look("conversation");

  assert.equal(await page.getByText("2 shopping.md").isVisible(), false);
  await tapOn(page.locator(".step-line"));
  await tapOn(page.getByText("wc -l shopping.md").first());
  await see("2 shopping.md");
  await look("tool-open");

  await server.kill();
  await server.start();
  await page.reload();
  await see("Shall I add breakfasts too?");
  await send("!cat shopping.md");
  await page.locator(".worked", { hasText: "- lentils" }).waitFor();

  await choose("All conversations");
  await see("Conversations");
  await look("agent");
  await tap("Settings");
  await see("Running");
  await look("settings");
  await tap("Stop the machine");
  await page.locator("dd", { hasText: "Off" }).waitFor();
  await look("settings-machine");

  await tapOn(page.getByText("Delete this agent"));
  await tap("Delete for good");
  await page.waitForURL(`${server.origin}/`);
  await see("No agents yet");
});

test("nobody gets in by arriving first, and a code signs in once", async (t) => {
  const { server, page, look, tap, see } = await setUp(t);
  await page.goto(server.origin);
  await look("sign-in");
  const { code } = JSON.parse(server.cli(["link", "--json"]));
  await page.getByLabel("Code").fill(code.toLowerCase());
  await tap("Sign in");
  await see("No agents yet");
  await page.goto(`${server.origin}/agents/nobody`);
  await see("There is no agent called nobody.");
  await look("not-found");

  await tap("Go to your agents");
  await tap("Account");
  await tap("Sign out");
  await page.getByLabel("Code").fill(code);
  await tap("Sign in");
  await see("That link or code has been used");
});

test("without a model, commands run and a message waits until one is chosen", async (t) => {
  const { model, server, page, look, tap, see, reaches, signIn, send } = await setUp(t);
  await signIn();
  await tap("Create an agent without one");
  await page.getByLabel("Name").fill("Ada");
  await tap("Create");
  await see("Ready for commands");
  await send("!echo $((6 * 7))");
  await page.locator(".worked", { hasText: "42" }).waitFor();
  await send("What does that mean?");
  await reaches("waiting");
  await look("waiting");

  const conversation = page.url();
  server.cli(["provider", "add", "test", "--kind", "anthropic", "--base-url", model.url], KEY);
  await model.script({ text: "Everything." });
  await page.locator(`a[href$="/settings"]`, { hasText: "Choose a model" }).waitFor();
  await page.goto(`${server.origin}/providers/test`);
  await look("provider-for-an-agent");
  await page.getByRole("link", { name: /^Choose one for/ }).click();
  await page.locator("select[name=model]").selectOption("test/scripted");
  await tap("Save");
  await page.waitForURL(conversation);
  await see("Everything.");
});

test("the image's build is shown as it goes, and so is its failure", async (t) => {
  const { promise: allowed, resolve: allow } = withResolvers();
  const mirror = createServer((_, response) => allowed.then(() => response.writeHead(404).end())).listen(0, "127.0.0.1");
  await once(mirror, "listening");
  t.after(() => mirror.close().closeAllConnections());
  const variables = (scratch) => ({
    INGLE_IMAGES: join(scratch, "images"),
    INGLE_IMAGE_MIRROR: `http://127.0.0.1:${mirror.address().port}`,
    INGLE_LOG: "off",
  });
  const { look, see, signIn } = await setUp(t, { variables });
  await signIn();
  await see("Installing Debian 13");
  await look("image-building");
  allow();
  await see("404 Not Found");
  await look("image-failed");
});

function withResolvers() {
  const parts = {};
  parts.promise = new Promise((resolve) => (parts.resolve = resolve));
  return parts;
}
