import assert from "node:assert/strict";
import { test } from "node:test";

import { setUpAgent } from "./harness.mjs";

test("a checkpoint is made and restored, and the machine rebuilt, from the page", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  const sh = (script) => server.cli(["exec", "Ada", "--", "sh", "-c", script]);
  sh("echo old >file");
  await tap("Settings");
  await tap("Checkpoints and rebuilding");
  await page.getByLabel("Name").fill("Known good");
  await tap("Make a checkpoint");
  await see("Go back to");
  sh("echo new >file");

  await page.getByText("Known good").tap();
  await tap("Restore");
  await see("before-restore");
  assert.equal(sh("cat file; touch /etc/mine"), "old");
  await page.getByText("Known good").tap();
  await look("checkpoints");

  await page.getByText("Rebuild the machine").tap();
  await tap("Rebuild");
  await see("before-rebuild");
  assert.equal(sh("cat file; test ! -e /etc/mine"), "old");
  await tap("Back");
  await page.getByLabel("Put its machine to sleep").selectOption("Never");
  await tap("Save");
  await see("What shall I do?");
  assert.equal(JSON.parse(server.cli(["agent", "list", "--json"]))[0].machine.keep_awake, true);
});
