// The machine from a phone: its terminal, and its files.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

test("vim and top run with a phone's keys, and survive a reload and a lock screen", async (t) => {
  const { server, context, page, look, tap, see, setHidden } = await setUpAgent(t);
  const shows = (hasText) => page.locator("#lines > div", { hasText }).first().waitFor();
  // A phone's keyboard sends text, and no keys.
  const type = async (text) => page.getByLabel("Type in").focus().then(() => page.keyboard.insertText(text));
  await tap("Terminal");
  await shows("root@");
  await type("vim poem.txt\n");
  await shows('"poem.txt" [New');
  await type("i<b>red</b> 日本語\nsecond lime");
  await tap("Left");
  await page.keyboard.press("Backspace");
  await type("n");
  await shows("second line");
  await page.reload();
  await shows("<b>red</b> 日本語");
  await look("vim");
  await tap("Esc");
  await type(":wq\n");
  await shows("root@");

  // Android rewrites the word that is being typed.
  const cdp = await context.newCDPSession(page);
  for (const text of ["t", "ti", "tip"]) await cdp.send("Input.imeSetComposition", { text, selectionStart: text.length, selectionEnd: text.length });
  await type("top");
  await type("\n");
  await shows("Tasks:");
  await setHidden(true);
  await setHidden(false);
  await look("top");
  await tap("Ctrl");
  await type("c");
  await page.locator("#lines > div", { hasText: /root@.*# *$/ }).waitFor();
  await type("clear; seq 100; ls --color -d /etc /bin poem.txt\n");
  const numbers = async () => (await page.locator("#window :is(#scrolled, #lines) > div").allTextContents()).filter((line) => /^\d+$/.test(line));
  await until("each of the numbers is shown", async () => (await numbers()).length === 100);
  await shows("/bin");
  assert.equal(server.cli(["exec", "Ada", "--", "cat", "poem.txt"]), "<b>red</b> 日本語\nsecond line");

  await server.api("POST", "/agents/Ada/terminal", { window: { rows: 9, columns: 200 } });
  await page.waitForFunction(() => document.getElementById("lines").childElementCount === 9);
  await type("echo $(($(tput cols) < 60))narrow\n");
  await shows("1narrow");

  await type("exit\n");
  await see("The shell has ended.");
  await look("terminal-ended");
  await tap("Start a new shell");
  await page.locator("#lines > div:first-child", { hasText: "root@" }).waitFor();
});

test("files are browsed, viewed as text, edited without losing anyone's change, uploaded and downloaded", async (t) => {
  const { server, context, page, look, tap, see } = await setUpAgent(t);
  const sh = (script, input) => server.cli(["exec", "Ada", "--", "sh", "-c", script], input);
  const hostile = "\n<script>document.title='run'</script></textarea></pre>\n";
  await tap("Files");
  await see("Nothing here yet");
  await look("folder-empty");
  sh("mkdir reports; cat >'page & <b>.html'; printf 'a\\r\\nb\\r\\n' >dos.txt; head -c 99 /bin/ls >program; echo café | iconv -t utf-16 >wide.txt", hostile);
  const picture = { name: `صورة 🔥 ${"long".repeat(20)}.png`, mimeType: "image/png", buffer: await page.screenshot() };
  await page.getByLabel("Upload").setInputFiles(picture);
  await see("reports");
  await look("folder");

  await tap("صورة");
  await page.waitForFunction(() => document.querySelector("main img")?.naturalWidth === 780);
  await look("file-picture");
  const [download] = await Promise.all([page.waitForEvent("download"), tap("Download")]);
  assert.deepEqual(readFileSync(await download.path()), picture.buffer);
  await tap("Delete this file");
  await tap("program");
  await see("No preview");
  await tap("Back");
  await tap("wide.txt");
  await see("café");
  await tap("Back");

  await tap("page & <b>.html");
  assert.equal(await page.locator("pre").textContent(), hostile);
  await look("file-text");
  await tap("Edit");
  assert.equal(await page.getByLabel("Text").inputValue(), hostile);
  await page.getByLabel("Text").fill("mine\n");
  await context.setOffline(true);
  await tap("Save");
  await see("Ingle can’t be reached");
  await context.setOffline(false);
  sh("echo theirs | tee page*");
  await page.reload();
  await see("These changes have not been saved.");
  await look("file-unsaved");
  await tap("Save");
  await see("The file has changed since you opened it");
  await look("file-edit");
  assert.equal(sh("cat page*"), "theirs");
  await tap("Save");
  await see("Delete this file");
  await tap("Back");
  await tap("dos.txt");
  await tap("Edit");
  await page.getByLabel("Text").fill("a\nc\n");
  await tap("Save");
  await see("Delete this file");
  await tap("Back");
  await tap("New text file");
  await page.getByLabel("Name").fill("reports/new.md");
  await page.getByLabel("Text").fill("new\n");
  await tap("Save");
  await see("4 B in /workspace/reports");
  assert.equal(sh("cat page* dos.txt reports/new.md; ls | wc -l"), "mine\na\r\nc\r\nnew\n5");
});
