import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";

const TIDY_UP = "rm -r taxes; sed -i s/milk/tea/ list.txt; echo done >'<b>report'; echo 'The boiler is serviced in May.' >/memory/boiler.md";

async function afterABadTurn(t) {
  const world = await setUpAgent(t);
  const { server, model, send, see, reaches } = world;
  const sh = (script, agent = "Ada") => server.cli(["exec", agent, "--", "sh", "-c", script]);
  sh("mkdir taxes; echo 1200 >taxes/2025.txt; printf 'milk\\nbread\\n' >list.txt");
  await model.script({ text: "Hello." }, { calls: [bash(TIDY_UP)] }, { text: "I have tidied up." });
  await send("Good morning");
  await see("Hello.");
  await reaches("idle");
  await send("Tidy my files");
  await see("See changes or undo");
  return { ...world, sh };
}

test("a turn shows what it changed, is undone and folded away on every open page, and is redone", async (t) => {
  const { page, sh, look, tap, see, said, another } = await afterABadTurn(t);
  const other = await another();
  await other.signIn();
  await other.page.goto(page.url());
  await look("turn-with-undo");

  await tap("See changes or undo");
  await see("1 file added, 1 changed, 1 removed, 1 note");
  await see("<b>report");
  await tapOn(page.getByText("list.txt"));
  await see("bread");
  await look("undo");
  await tap("Undo");
  await page.locator(".rewound").waitFor();
  assert.deepEqual(await said(), ["Good morning", "Hello."]);
  assert.equal(sh("cat taxes/2025.txt"), "1200");
  await other.page.locator(".rewound").waitFor();
  assert.deepEqual(await other.said(), ["Good morning", "Hello."]);
  await look("undone");

  await tap("Show");
  await see("I have tidied up.");
  await page.goBack();
  await tap("Redo");
  await see("Comes back");
  await look("redo");
  await tap("Redo");
  await see("I have tidied up.");
  assert.equal(sh("ls"), "<b>report\nlist.txt");
});

test("a message is edited and sent again, and a turn is tried another way in a fork", async (t) => {
  const { page, model, server, sh, look, tap, see, said } = await afterABadTurn(t);
  server.cli(["secret", "set", "BANK", "--agent", "Ada", "--host", "bank.example"], "the-key-of-the-bank");
  await tap("See changes or undo");
  await tap("Try this another way");
  await page.getByLabel("What to ask instead").fill("Only add up my taxes");
  await look("fork");
  await model.script({ text: "It is 1200." });
  await tap("Create the agent");
  await see("It is 1200.");
  assert.deepEqual([sh("ls", "Ada 2"), sh("ls")], ["list.txt\ntaxes", "<b>report\nlist.txt"]);

  await page.goto(`${server.origin}/agents/Ada`);
  await tapOn(page.getByRole("link", { name: "Tidy my files" }).or(page.getByRole("link", { name: "Good morning" })).first());
  await see("I have tidied up.");
  await tapOn(page.getByRole("link", { name: "Edit and resend" }).last());
  assert.equal(await page.getByLabel("Your message").inputValue(), "Tidy my files");
  await page.getByLabel("Your message").fill("Leave my files alone");
  await look("edit-and-resend");
  await model.script({ text: "I will." });
  await tap("Undo and send");
  await see("I will.");
  assert.deepEqual(await said(), ["Good morning", "Hello.", "Leave my files alone", "I will."]);
  assert.equal(sh("ls"), "list.txt\ntaxes");
});

test("a deleted folder is found among the earlier versions, and comes back alone", async (t) => {
  const { page, server, sh, look, tap, see } = await afterABadTurn(t);
  await page.goto(`${server.origin}/agents/Ada/files`);
  await tap("Earlier versions");
  await look("earlier-versions");
  await tap("Before “Tidy my files”");
  await tap("taxes");
  await see("2025.txt");
  await look("earlier-version");
  await tap("Bring this back");
  await page.waitForURL(/files\?path=/);
  assert.equal(sh("cat taxes/2025.txt list.txt"), "1200\ntea\nbread");
});
