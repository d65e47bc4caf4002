import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";

const BOILER = "---\ntype: fact\naliases: [heating]\n---\n# Boiler\n\nServiced each October. See [[radiators]]. <img src=x>\n";

async function command(page, tap, text) {
  await page.getByRole("textbox").fill(`!${text}`);
  await tap("Send");
}

test("what a turn remembered is shown, searched, followed by its links, edited and undone", async (t) => {
  const { server, page, look, tap, see, choose } = await setUpAgent(t);
  const read = () => server.cli(["memory", "read", "Ada", "knowledge/facts/boiler.md"]);
  await command(page, tap, `cd /memory/knowledge; echo '${BOILER}' >facts/boiler.md; echo '# Bleeding radiators' >procedures/radiators.md`);
  await see("Remembered");
  await look("remembered");
  await tapOn(page.getByText("Remembered"));
  await see("Changed by");
  await tap("Back");
  await choose("Memory");
  await see("README.md");
  await look("memory");

  await page.getByRole("searchbox").fill("When is the heating servised?");
  await page.keyboard.press("Enter");
  await see("knowledge/facts/boiler.md");
  await look("memory-search");
  await tapOn(page.getByText("knowledge/facts/boiler.md"));
  await see("<img src=x>");
  await look("note");
  await tapOn(page.getByRole("link", { name: "radiators" }));
  await see("Linked from");
  await tapOn(page.getByText("knowledge/facts/boiler.md"));

  await tap("Edit");
  await page.getByLabel("Text").fill(BOILER.replace("October", "September"));
  await look("note-edit");
  await tap("Save");
  await see("each September");
  await tap("History");
  await see("Update knowledge");
  await look("memory-history");
  await tapOn(page.getByText("Update knowledge"));
  await see("Changed by");
  assert.match(await page.locator("ins mark").innerText(), /September/);
  await look("memory-diff");
  await tap("Undo");
  await see("Undo: Update");
  assert.match(read(), /October/);
});

test("a turn that deletes most of the memory is undone in one tap", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  server.cli(["exec", "Ada", "--", "sh", "-c", "cd /memory; for n in 1 2 3 4; do echo $n >$n.md; done"]);
  await command(page, tap, "rm /memory/?.md");
  await see("deleted most of the memory");
  await look("memory-flagged");
  await tap("Bring it back");
  await see("Undo: Remove");
  assert.equal(server.cli(["exec", "Ada", "--", "sh", "-c", "cat /memory/?.md"]), "1\n2\n3\n4");
});

test("a note is added, a phrase is forgotten, and only a bundle from after that is imported", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  const folder = mkdtempSync(join(tmpdir(), "ingle-"));
  t.after(() => rmSync(folder, { recursive: true }));
  await tap("Memory");
  await tap("New note");
  await page.getByLabel("Folder and name").fill("../debts");
  await page.getByLabel("Text").fill("Owes Quokka Ltd.");
  await tap("Save");
  await see("path is relative");
  await page.getByLabel("Folder and name").fill("debts");
  await tap("Save");
  await see("Forget this note");
  server.cli(["memory", "export", "Ada", join(folder, "before")]);

  await tap("Back");
  await tap("Settings, import and export");
  await tap("Read-only");
  await page.locator('[aria-pressed="true"]', { hasText: "Read-only" }).waitFor();
  await look("memory-settings");
  await tapOn(page.getByText("Forget a phrase"));
  await page.getByLabel("The words").fill("quokka ltd");
  await page.evaluate(() => localStorage.setItem("edit /agents/Ada/memory/edit?path=debts.md", '["Pay Quokka Ltd soon", "base"]'));
  await tap("See what would go");
  await see("Owes Quokka Ltd.");
  await look("memory-forget-question");
  await tap("Forget for good");
  await see("It may still be in");
  await look("memory-forgotten");
  await page.waitForFunction(() => Object.values(localStorage).includes('["Pay [forgotten] soon","base"]'));
  assert.equal(server.cli(["memory", "read", "Ada", "debts.md"]), "Owes [forgotten].");

  await tap("Back to the memory");
  await tap("Settings, import and export");
  server.cli(["memory", "export", "Ada", join(folder, "after")]);
  await page.getByLabel("Import a file").setInputFiles(join(folder, "before"));
  await see("has since been forgotten");
  await page.getByLabel("Import a file").setInputFiles(join(folder, "after"));
  await see("No note changed");
});

test("words are forgotten from the search that finds them, and more from the report", async (t) => {
  const { page, server, tap, see } = await setUpAgent(t);
  server.cli(["exec", "Ada", "--", "sh", "-c", "echo 'Mr Grey, of Mill Lane.' >/memory/landlord.md"]);
  await page.goto(`${server.origin}/agents/Ada/memory?q=Mill+Lane`);
  await tapOn(page.getByText("Forget these words"));
  await tap("See what would go");
  await tap("Forget for good");
  await tapOn(page.getByText("Forget a phrase", { exact: true }));
  await page.getByLabel("The words").fill("Grey");
  await tap("See what would go");
  await tap("Forget for good");
  await see("It may still be in");
  assert.equal(server.cli(["memory", "read", "Ada", "landlord.md"]), "Mr [forgotten], of [forgotten].");
});

test("a folder and a single note are imported, and what is left out is no success", async (t) => {
  const { page, server, tap, see, look } = await setUpAgent(t);
  const vault = mkdtempSync(join(tmpdir(), "vault-"));
  t.after(() => rmSync(vault, { recursive: true }));
  const home = "> [!tip] Water\n> On Sundays.\n\n<aside>\n💡 See [the list](Plant list.csv).\n\n</aside>\n\n| a |\n|-|\n| one<br>two |\n\n![](dot.png)\n";
  writeFileSync(join(vault, "Home.md"), home);
  writeFileSync(join(vault, "Plant list.csv"), "Name,Water\nFern,Sundays\n");
  writeFileSync(join(vault, "dot.png"), await page.screenshot({ clip: { x: 0, y: 0, width: 200, height: 60 } }));
  writeFileSync(join(vault, "tool"), "\0");
  const memory = `${server.origin}/agents/Ada/memory`;

  await page.goto(`${memory}/settings`);
  await page.getByLabel("Import a file").setInputFiles(join(vault, "tool"));
  await see("nothing was imported");
  await look("memory-import-failed");
  await page.getByLabel("Import a folder").setInputFiles(vault);
  await see("1 item left out. Notes: 3 added.");
  await see("tool was left out");
  await look("memory-imported-in-part");
  await page.goto(`${memory}/settings`);
  await page.getByLabel("Import a file").setInputFiles({ name: "One.md", mimeType: "text/markdown", buffer: Buffer.from("One") });
  await see("Notes: 1 added.");
  await page.goto(`${memory}/settings`);
  await page.getByLabel("Import a file").setInputFiles({ name: "One.md", mimeType: "text/markdown", buffer: Buffer.from("Two") });
  await see("This would replace One.md");
  await look("memory-replace-question");
  assert.equal(server.cli(["memory", "read", "Ada", "One.md"]), "One");
  await tap("Replace and import");
  await see("Notes: 1 changed.");

  await page.goto(`${memory}/note?path=Home.md`);
  assert.doesNotMatch(await page.locator("article").innerText(), /[<[]/);
  await look("memory-imported-note");
  await tap("the list");
  await page.getByRole("cell", { name: "Fern" }).waitFor();
  await page.goBack();
  await tap("Image:");
  await page.waitForFunction(() => document.querySelector("img.whole-picture")?.naturalWidth > 0);
  await look("memory-attachment");
  await tap("Remove, and keep it in the history");
  await page.waitForURL(memory);
  assert.doesNotMatch(server.cli(["memory", "list", "Ada"]), /dot\.png/);
});
