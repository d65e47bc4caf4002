// What lets an agent be left alone: schedules, webhooks, budgets, sub-tasks, skills and MCP servers.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

test("a schedule is made in the form, run by hand, paused and edited, and a webhook is added and called", async (t) => {
  const { page, model, server, tap, see, look, choose } = await setUpAgent(t);
  await look("agent-places");
  await tap("Schedules");
  await tap("New schedule");
  await page.getByLabel("Task").fill("Check the weather, and tell me if I need an umbrella.");
  await page.getByLabel("Other", { exact: true }).check();
  await page.getByLabel("Cron expression").fill("0 7 * *");
  await see("It has five fields");
  await page.getByLabel("On days").check();
  await page.getByLabel("Saturday").check();
  await see(/It runs .* at 07:00, and so on/);
  await look("schedule-form");
  await tap("Save");
  await see("Friday and Saturday at 07:00");
  await see("Notifications are off");

  await model.script({ calls: [bash("curl -s http://weather.invalid/")] }, { text: "Rain from noon: take one." });
  await tap("Run now");
  await see("Choose Always if its later runs");
  await look("schedule-run");
  await tap("No");
  await see("Rain from noon");
  await choose("Schedules");
  await tap("Pause");
  await see("Paused");
  await tap("Edit");
  await page.getByLabel("Every", { exact: true }).check();
  await page.getByLabel("How many").fill("6");
  await tap("Save");
  await see("Every 6 hours");
  await tap("Resume");
  await see("Next:");

  await tapOn(page.getByText("Add a webhook"));
  await page.getByLabel("What to do with each call").fill("If the build failed, find out why.");
  await tap("Add the webhook");
  await look("webhook");
  await model.script({ text: "A test is failing." });
  assert.equal((await fetch(await page.locator("pre").first().textContent(), { method: "POST", body: "<b>red</b>" })).status, 202);
  await tap("Done");
  await look("schedules");
  await page.goto(`${server.origin}/agents/Ada`);
  await look("agent-with-routines");
  await tap("If the build failed");
  await tapOn(page.locator(".woken summary"));
  await see("<b>red</b>");
  await look("webhook-run");
});

test("an outage is counted down, a budget pauses the turn, and a sub-task's question shows in its parent", async (t) => {
  const { page, model, server, tap, see, look, send, reaches } = await setUpAgent(t);
  server.cli(["price", "set", "test/scripted", "--input", "3", "--output", "15"]);
  await tap("Settings");
  await tap("Budget and limits");
  await page.getByLabel("Dollars a day").fill("0");
  await tap("Save");
  await see("Set its limits");
  await page.goto(`${server.origin}/agents/Ada`);
  await send("Plan the trip");
  await see("has paused at a budget");
  await look("budget-pause");

  await model.script({ refusal: [529, "Overloaded"], retry_after_ms: 20_000 });
  await tapOn(page.getByRole("button", { name: /^Allow \$0.0\d+ more today/ }));
  const seconds = async () => Number((await page.locator("#activity").textContent()).match(/again in (\d+) s/)?.[1]);
  await until("it counts down", async () => (await seconds()) < 19);
  await tap("Stop");
  await reaches("idle");

  server.cli(["agent", "set", "Ada", "--daily-budget", "0.2", "--tool", "read=ask"]);
  await model.script({ calls: [bash("tools task start Compare the trains; until [ -e go ]; do sleep 0.1; done")] }, { calls: [["read", '{"path": "fares"}']] });
  await tap("Try again");
  await see("wants to use read");
  await model.script({ text: "The 9:04 is cheapest." });
  await tap("Allow once");
  await see("Sub-task is done");
  await model.script({ text: "Take the 9:04." });
  server.cli(["exec", "Ada", "--", "touch", "go"]);
  await see("Take the 9:04.");
  await look("sub-task-parent");
  await tap("Compare the trains");
  await see("The 9:04 is cheapest.");
  await look("sub-task");
  await page.goto(`${server.origin}/agents/Ada/budget`);
  await see("of $0.20");
  await look("budget");
  await tap("Your own budget");
  await look("budget-own");
});

test("a skill is uploaded, reviewed and enabled, and an MCP server's tools are given their permissions", async (t) => {
  const { page, server, tap, see, look } = await setUpAgent(t);
  await tap("Settings");
  await tap("Skills");
  await tapOn(page.getByText("Add a skill"));
  const skill = "---\nname: tides\ndescription: Look up the tides for a harbour.\n---\nUse the <b>official</b> tables.\u{e0041}\n";
  await page.getByLabel("Upload a zip file").setInputFiles({ name: "SKILL.md", mimeType: "text/markdown", buffer: Buffer.from(skill) });
  await see("<b>official</b> tables.\\u{e0041}");
  await look("skill");
  await tap("Enable for Ada");
  await see("Enabled");
  await look("skills");
  assert.match(server.cli(["exec", "Ada", "--", "cat", "/skills/tides/SKILL.md"]), /official/);

  const folder = mkdtempSync(join(tmpdir(), "skills-"));
  t.after(() => rmSync(folder, { recursive: true }));
  for (const [name, text] of [["Moon Phases", "---\ndescription: Use it: at night\n---"], ["empty", ""]]) {
    mkdirSync(join(folder, name));
    writeFileSync(join(folder, name, "SKILL.md"), text);
  }
  await tapOn(page.getByText("Add a skill"));
  await page.getByLabel("Or a folder of skills").setInputFiles(folder);
  await see("empty/SKILL.md was left out");
  await see("moon-phases");
  await look("skills-added-in-part");

  server.cli(["exec", "Ada", "--", "sh", "-c", "cat >diary.mjs"], readFileSync(new URL("diary-server.mjs", import.meta.url)));
  await page.goto(`${server.origin}/agents/Ada/mcp`);
  await page.getByLabel("Name").fill("Diary");
  await page.getByLabel("Address, or command").fill("node dairy.mjs");
  await look("mcp");
  await tap("Connect");
  await see("quit before it answered");
  await look("mcp-wrong-command");
  await page.getByLabel("Address, or command").fill("node diary.mjs");
  await tap("Connect");
  await see("It has 2 tools");
  await page.getByLabel("list_events").selectOption("allow");
  await look("mcp-server");
  await tap("Save");
  await see("2 tools");
  assert.equal(server.cli(["exec", "Ada", "--", "tools", "mcp", "call", "diary", "list_events"]), "Dentist");

  await page.goto(`${server.origin}/agents/Ada/mcp/diary`);
  await page.getByLabel("All of its tools").selectOption("deny");
  await tap("Save");
  await see("Saved.");
  assert.match(server.cli(["mcp", "check", "Ada", "diary"]), /deny +list_events/);

  const tokens = [];
  const locked = createServer((request, response) => {
    tokens.push(request.headers.authorization);
    response.writeHead(401).end();
  }).listen(0, "127.0.0.1");
  t.after(() => locked.close());
  await once(locked, "listening");
  server.cli(["egress", "allow", "Ada", "shop.lan:80", "--to", `127.0.0.1:${locked.address().port}`]);
  await tapOn(page.getByText("Add or replace a server"));
  await page.getByLabel("Name").fill("shop");
  await page.getByLabel("Address, or command").fill("http://shop.lan/mcp");
  await tap("Connect");
  await see("needs a token");
  await look("mcp-needs-token");
  await page.locator("[name=token]").fill("an-old-token");
  await tap("Connect");
  await see("did not accept the token");
  assert.deepEqual(tokens, [undefined, "Bearer an-old-token"]);
});

test("a schedule that an agent asks for takes a plain yes, which does not cover the next", async (t) => {
  const { page, model, tap, see, look, send, choose } = await setUpAgent(t);
  const ask = (task) => model.script({ calls: [bash(`tools schedule add --cron '30 6 * * *' '${task}'`)] }, { text: `Answered: ${task}` });
  await ask("The news");
  await send("Brief me each morning");
  await see("Every day at 06:30");
  assert.equal(await page.getByRole("button", { name: /once|hour|Always/ }).count(), 0);
  await look("approval-schedule");
  await tap("Schedule it");
  await see("Answered: The news");
  await ask("The weather");
  await send("And the weather");
  await tap("No");
  await see("Answered: The weather");
  await choose("Schedules");
  await see("Run now");
  assert.deepEqual(await page.locator(".task").allTextContents(), ["The news"]);
});
