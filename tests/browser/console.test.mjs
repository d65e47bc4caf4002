import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUp, setUpAgent } from "./harness.mjs";

test("an admin sees who costs what, stops a machine, backs up, and disables and deletes a member", async (t) => {
  const { server, model, page, look, tap, see } = await setUpAgent(t);
  server.cli(["price", "set", "test/scripted", "--input", "300", "--output", "150"]);
  server.cli(["user", "invite", "Alice", "--model", "test/scripted"]);
  await model.script({ calls: [bash("true")] }, { text: "Done." }, { text: "Hello." });
  server.cli(["ask", "Ada", "Go"]);
  server.cli(["--as", "Alice", "ask", "Assistant", "Hello"]);
  server.cli(["nightly", "set", join(server.data, "../shelf"), "--no-disks"]);
  async function visit(name) {
    await page.goto(`${server.origin}/admin`);
    await tap(name);
  }

  await page.goto(`${server.origin}/account`);
  await tap("Admin console");
  await see("No backup has been taken.");
  await look("console");

  await visit("Machines");
  await tapOn(page.locator(".machine", { hasText: "Ada" }).getByRole("button", { name: "Stop" }));
  await page.locator(".machine", { hasText: "Ada" }).getByText("Off").waitFor();
  await look("console-machines");
  await visit("Usage");
  await look("console-usage");
  assert.equal(await page.locator(".chart").first().locator("rect").count(), 2);
  await tap("Alice");
  await see("Assistant");

  await visit("Backups");
  await tap("Back up now");
  await page.locator(".row .badge").waitFor();
  while (await page.locator(".row .badge.working").count()) await page.reload();
  await see("read back whole");
  await look("console-backups");
  await visit("Images");
  await look("console-images");
  await visit("Retention and metrics");
  await tap("Make a token");
  await see("ingle_metrics_");
  await look("console-data");

  await visit("People");
  await tapOn(page.locator("summary", { hasText: "Alice" }));
  await tap("Disable");
  await tapOn(page.locator("summary", { hasText: "Disabled" }));
  await look("console-people");
  await tap("Delete");
  await page.getByText("Alice").first().waitFor({ state: "detached" });
  await visit("Audit log");
  await see("delete user");
  await look("console-audit");
});

test("a phone on the LAN is shown how to trust the server", async (t) => {
  const { server, page, look, see } = await setUp(t);
  await server.kill();
  await server.start({ INGLE_TLS: "local", INGLE_PUBLIC_URL: server.origin.replace("http:", "https:") });
  await page.goto(server.origin);
  await see("Download the certificate");
  await look("trust");
});
