import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";

test("a checkpoint is made and restored, and the machine rebuilt, from the page", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  const sh = (script) => server.cli(["exec", "Ada", "--", "sh", "-c", script]);
  sh("echo old >file");
  await tap("Settings");
  await tap("Restore points and rebuilding");
  await page.getByLabel("Name").fill("Known good");
  await tap("Make a checkpoint");
  await see("The checkpoint Known good");
  sh("echo new >file");

  await tapOn(page.getByText("Known good", { exact: true }));
  await tap("Restore");
  await see("before-restore");
  assert.equal(sh("cat file; touch /etc/mine"), "old");
  await tapOn(page.getByText("Known good", { exact: true }));
  await look("checkpoints");

  await tapOn(page.getByText("Rebuild the machine"));
  await see("What would be wiped");
  await look("rebuild");
  await tap("Rebuild");
  await see("before-rebuild");
  assert.equal(sh("cat file; test ! -e /etc/mine"), "old");
  await tap("Back");
  await tapOn(page.getByText("When its machine sleeps"));
  await page.getByLabel("Put its machine to sleep").selectOption("Never");
  await tap("Save");
  await see("Hello, I’m");
  assert.equal(JSON.parse(server.cli(["agent", "list", "--json"]))[0].machine.keep_awake, true);
});

test("a machine is resized, a smaller disk is refused, and the agent is downloaded before it is deleted", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  server.cli(["exec", "Ada", "--", "true"]);
  await tap("Settings");
  await see("Last boot");
  await tapOn(page.getByText("8 GiB of disk"));
  await page.getByLabel("Each disk").fill("2");
  await tap("Change the machine");
  await see("not shrink");
  await look("size");
  await page.getByLabel("Each disk").fill("20");
  await page.getByLabel("CPUs").fill("1");
  await tap("Change the machine");
  await see("1 CPU, 1024 MiB, 20 GiB of disk");

  await tapOn(page.getByText("Export or delete"));
  const [download] = await Promise.all([page.waitForEvent("download"), tap("Download a copy")]);
  assert.deepEqual([download.suggestedFilename(), await download.failure()], ["Ada.zip", null]);
  await look("export");
  await tap("Delete for good");
  await see("No agents yet");
});

test("a disposable agent is made from the page, and says when it waits for memory", async (t) => {
  const variables = () => ({ INGLE_MEMORY_BUDGET: "1G" });
  const { server, page, look, tap, see, choose, send } = await setUpAgent(t, { variables });
  server.cli(["agent", "set", "Ada", "--keep-awake"]);
  server.cli(["machine", "start", "Ada"]);
  await page.goto(`${server.origin}/new-agent`);
  await page.getByLabel("Name").fill("Temp");
  await tapOn(page.getByText("More options"));
  await page.getByLabel("Its files").selectOption("Are wiped after each task");
  await look("new-disposable");
  await tap("Create");
  await send("!echo admitted");
  await see("Waiting for another machine");
  await look("queued");
  await choose("Settings");
  await see("Waiting for memory");
  await see("Wiped when the next task begins");
});
