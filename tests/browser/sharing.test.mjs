import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";

test("an owner shares an agent, both talk to it, and unsharing closes the other's page", async (t) => {
  const { page, server, model, another, look, tap, see, send } = await setUpAgent(t);
  server.cli(["user", "add", "sam"]);
  server.cli(["secret", "set", "SHOP", "--agent", "Ada", "--host", "shop.example.com"], "a long secret value");
  await model.script({ text: "Pasta." }, { text: "Then risotto." });
  await send("What is for dinner?");
  await see("Pasta.");
  const conversation = page.url();

  await page.goto(`${server.origin}/agents/Ada/settings`);
  await tap("People");
  await page.getByLabel("Share it with").fill("nobody");
  await tap("Share");
  await see("nobody");
  await page.getByLabel("Share it with").fill("sam");
  await tap("Share");
  await see("1 conversation: “What is for dinner?”");
  await look("sharing-preview");
  await tap("Share all of it");
  await see("Suspended until you confirm");
  await tapOn(page.locator("summary", { hasText: "sam" }));
  await look("sharing");
  await tap("Confirm");
  await page.getByText("Suspended until you confirm").waitFor({ state: "detached" });

  const sam = await another();
  await sam.signIn(server.origin, "sam");
  await sam.page.goto(`${server.origin}/agents/Ada`);
  await sam.look("shared-agent");
  await sam.page.goto(conversation);
  await page.goto(conversation);
  await page.getByLabel("Message").fill("A draft of my own");
  await sam.send("Not again, please");
  await see("Then risotto.");
  await sam.see("Then risotto.");
  assert.deepEqual(await page.locator(".others .byline").allTextContents(), ["sam"]);
  assert.deepEqual(await sam.page.locator(".others .byline").allTextContents(), ["admin"]);
  assert.equal(await sam.page.getByLabel("Message").inputValue(), "");
  assert.equal(await sam.page.locator(".undo").count(), 0);
  await sam.look("shared-conversation");
  await sam.tap("can read this");
  await sam.see("Leave this agent");
  await sam.look("sharing-as-a-member");
  await sam.page.goto(conversation);

  await tap("can read this");
  await tapOn(page.locator("summary", { hasText: "sam" }));
  await tap("Stop sharing");
  await sam.page.waitForURL(`${server.origin}/`);
  assert.equal(await sam.page.evaluate((url) => caches.match(url, { ignoreVary: true }).then(Boolean), conversation), false);
});
