// The first evening: importing an assistant, or starting a new one.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";
import { scratchFolder } from "./provider.mjs";

function hermesHome(t) {
  const home = join(scratchFolder(t), ".hermes");
  const job = { name: "brief", prompt: "Brief me.", schedule: { kind: "cron", expr: "0 7 * * 1-5" } };
  const files = {
    "config.yaml": "timezone: Europe/Lisbon\n",
    ".env": "ANTHROPIC_API_KEY=sk-ant-api03-made-up\nSLACK_TOKEN=made-up-slack\n",
    "SOUL.md": "You are Wren. Be brief and dry.\n",
    "memories/USER.md": "Ana lives in Lisbon.",
    "cron/jobs.json": JSON.stringify({ jobs: [job] }),
    "logs/agent.log": "A line.\n",
  };
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    writeFileSync(join(home, path), content);
  }
  return home;
}

test("an assistant's folder is previewed and then imported once, and so is a zip file of it", async (t) => {
  const { page, server, look, tap, see } = await setUpAgent(t);
  const home = hermesHome(t);
  const names = () => JSON.parse(server.cli(["agent", "list", "--json"])).map(({ name }) => name).sort();
  await page.goto(`${server.origin}/new-agent`);
  await tap("Import an assistant");
  await look("import");
  await page.getByLabel("A zip file").setInputFiles(join(home, "SOUL.md"));
  await see("not a zip file");

  await page.getByLabel("Or its folder").setInputFiles(home);
  await see("Nothing has been changed yet");
  await tapOn(page.getByText("Left out"));
  await see("SLACK_TOKEN");
  await look("import-preview");
  assert.deepEqual(names(), ["Ada"]);
  await page.getByLabel("Name").fill("Wren");
  await page.getByRole("button", { name: "Import", exact: true }).dblclick();
  await see("Imported from Hermes.");
  await look("import-done");
  assert.deepEqual(names(), ["Ada", "Wren"]);
  assert.doesNotMatch(server.cli(["provider", "list"]), /api\.anthropic/);
  assert.match(server.cli(["memory", "read", "Wren", "profile.md"]), /Lisbon/);

  execFileSync("python3", ["-m", "zipfile", "--create", `${home}.zip`, home]);
  await page.goto(`${server.origin}/import`);
  await page.getByLabel("A zip file").setInputFiles(`${home}.zip`);
  await tap("Import");
  await tap("Open Hermes");
  await page.waitForURL(/\/agents\/Hermes$/);
});

test("a start gives instructions and a greeting, and the next steps are ticked off and hidden", async (t) => {
  const { page, server, model, look, tap, see, reaches } = await setUpAgent(t);
  await page.goto(`${server.origin}/new-agent`);
  await tapOn(page.getByText("A household’s assistant"));
  await page.getByLabel("Name", { exact: true }).fill("Hearth");
  await look("starts");
  await tap("Create");
  await page.getByRole("button", { name: /^Get to know/ }).waitFor();
  await look("greeting");
  assert.match((await server.api("GET", "/agents/Hearth")).instructions, /household/);
  await model.script({ text: "Who lives here?" });
  await page.getByRole("button", { name: /^Get to know/ }).dblclick();
  await see("Who lives here?");
  await reaches("idle");
  assert.equal((await server.api("GET", "/agents/Hearth/conversations")).items.length, 1);

  server.cli(["schedule", "add", "Hearth", "--cron", "30 19 * * *", "--tz", "UTC", "Remind me to call home"]);
  await page.goto(server.origin);
  await look("next-steps");
  assert.equal(await page.locator(".next-steps .done", { hasText: "Get a morning briefing" }).count(), 0);
  await tap("Get a morning briefing");
  await tap("Save");
  await see("07:30");
  await page.goto(server.origin);
  await page.locator(".next-steps .done", { hasText: "Get a morning briefing" }).waitFor();
  await tap("Hide the next steps");
  await page.locator(".next-steps").waitFor({ state: "detached" });
});

test("a webhook is edited and tested, a device is named, and the console has the server's log", async (t) => {
  const { page, server, model, look, tap, see } = await setUpAgent(t, { variables: () => ({ INGLE_LOG: "info" }) });
  server.cli(["webhook", "add", "Ada", "Look at the build"]);
  await model.script({ text: "The parcel is here." });
  await page.goto(`${server.origin}/agents/Ada/schedules`);
  await tapOn(page.locator("summary", { hasText: "Look at the build" }));
  await page.getByLabel("Its task").fill("Tell me about parcels");
  await look("webhook-edit");
  await tap("Save, and test with that");
  await see("The parcel is here.");
  assert.match(server.cli(["webhook", "list", "Ada"]), /Tell me about parcels/);

  await page.goto(`${server.origin}/account/devices`);
  await tapOn(page.getByText("Name this device"));
  await page.getByLabel("The name of this device").fill("Kitchen tablet");
  await tap("Rename");
  await page.locator(".name", { hasText: "Kitchen tablet" }).waitFor();

  await page.goto(`${server.origin}/admin`);
  await tap("Server log");
  await page.locator("main", { hasText: "INFO" }).waitFor();
  await look("server-log");
});
