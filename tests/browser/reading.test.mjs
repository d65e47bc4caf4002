// How a conversation reads and behaves under the thumb, and how conversations are kept.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

const topOf = (locator) => locator.evaluate((element) => Math.round(element.getBoundingClientRect().top));
const distanceToEnd = (page) => page.locator(".scroller").evaluate((one) => one.scrollHeight - one.scrollTop - one.clientHeight);

test("nothing moves under the reader, as a reply grows below and earlier events load above", async (t) => {
  const { model, server, page, tap, see, reaches, send, said } = await setUpAgent(t);
  const numbers = [...Array(50).keys()];
  const long = numbers.map((number) => `Paragraph ${number}.`);
  await model.script(...numbers.map((number) => ({ text: `Answer ${number}` })), { text: long.join("\n\n"), hold: true });
  const id = server.cli(["ask", "Ada", "Question 0", "--json"]).match(/"conversation": "(\w+)"/)[1];
  for (const number of numbers.slice(1)) server.cli(["ask", "Ada", `Question ${number}`, "--conversation", id]);

  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(/earlier/, (route) => released.then(() => route.continue()));
  await page.goto(`${server.origin}/conversations/${id}`);
  await send("Go on");
  await see("Paragraph 20.");
  await until("it follows the reply", async () => (await distanceToEnd(page)) < 2);

  // As in Safari, which does not anchor a scroll by itself.
  await page.locator(".scroller").evaluate((one) => (one.style.overflowAnchor = "none"));
  const mark = page.getByText("Answer 31");
  await mark.scrollIntoViewIfNeeded();
  await page.getByLabel("Go to the latest").waitFor();
  const top = await topOf(mark);
  await model.release();
  await reaches("idle");
  assert.equal(await topOf(mark), top);
  release();
  await page.getByText("Answer 11").waitFor();
  assert.equal(await topOf(mark), top);

  await page.reload();
  await until("it is back at its place", async () => Math.abs((await topOf(mark)) - top) <= 1);
  await until("all of it has loaded", () => page.locator(".scroller").evaluate((one) => !Object.assign(one, { scrollTop: 0 }).querySelector("#earlier")));
  assert.deepEqual(await said(), [...numbers.flatMap((number) => [`Question ${number}`, `Answer ${number}`]), "Go on", ...long]);
  await tap("Go to the latest");
  assert.ok((await distanceToEnd(page)) < 2);

  // Safari's keyboard shrinks only the visual viewport.
  await page.evaluate(() => {
    Object.defineProperty(visualViewport, "height", { value: 480 });
    visualViewport.dispatchEvent(new Event("resize"));
  });
  await page.getByLabel("Message").fill("One\nTwo\nThree");
  const { y, height } = await page.getByLabel("Message").boundingBox();
  assert.ok(y + height <= 480 && height > 80);
  await until("the end is still in view", async () => (await distanceToEnd(page)) < 2);

  await page.goto(`${server.origin}/search?q=Answer+7`);
  await tap("Question 0");
  await see("Later messages");
  assert.ok((await topOf(page.getByText("Answer 7", { exact: true }))) < 600);
});

test("a photo and a file go in, a chart comes out, and an edit opens to its diff", async (t) => {
  const { model, server, context, page, look, tap, see, reaches, send } = await setUpAgent(t);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  server.cli(["price", "set", "test/scripted", "--input", "30", "--output", "150"]);
  const draw = async (width, height, speckles) =>
    Buffer.from(await page.evaluate(([wide, high, count]) => {
      const canvas = Object.assign(document.createElement("canvas"), { width: wide, height: high });
      const brush = canvas.getContext("2d");
      const fill = (fillStyle, ...box) => Object.assign(brush, { fillStyle }).fillRect(...box);
      fill("#fffaf3", 0, 0, wide, high);
      [0.45, 0.6, 0.5, 0.8, 0.35, 0.7].forEach((part, place) => fill("#e07a3c", wide * (0.08 + place * 0.145), high * 0.92, wide * 0.1, -high * part));
      for (let done = 0; done < count; done += 1) fill(`hsl(${Math.random() * 360} 60% 50%)`, Math.random() * wide, Math.random() * high, 3, 3);
      return canvas.toDataURL().split(",")[1];
    }, [width, height, speckles]), "base64");
  const photo = await draw(3000, 2000, 40_000);
  server.cli(["exec", "Ada", "--", "sh", "-c", "cat >chart.png"], await draw(800, 500, 0));

  const table = { name: "meter readings.csv", mimeType: "text/csv", buffer: Buffer.from("month,kwh\nmay,210\njune,1800\n") };
  await page.getByLabel("Attach").setInputFiles([{ name: "meter.png", mimeType: "image/png", buffer: photo }, table]);
  await page.getByLabel("Remove meter readings.csv").waitFor();
  await until("they are kept", () => page.evaluate(async () => (await (await import(`/static/${document.documentElement.dataset.version}/database.js`)).keptUnder("files")).length));
  await page.reload();
  await page.getByLabel("Remove meter.png").waitFor();
  await look("attaching");
  const edit = { path: "uploads/meter readings.csv", old_text: "may,210\njune,1800", new_text: "may,210\njune,180" };
  const reply = "June had a zero too many. Here is [the half year](/workspace/chart.png):\n\n```sh\ncut -d, -f2 'uploads/meter readings.csv' | tail -n 2\n```";
  await model.script({ calls: [["edit", JSON.stringify(edit)], bash("tools notify The readings are in.")] }, { text: reply });
  await send("Does my bill look right?");
  await reaches("idle");
  await see(/ s · \$0\.0090(?!\d)/);
  assert.equal(server.cli(["exec", "Ada", "--", "stat", "-c", "%s", "uploads/meter.png"]), String(photo.length));
  for (const [name, width] of [["meter.png", 1568], ["chart.png", 800]]) {
    await page.getByAltText(name).scrollIntoViewIfNeeded();
    await until(`${name} is shown`, () => page.getByAltText(name).evaluate((picture, wanted) => picture.naturalWidth === wanted, width));
  }
  await look("files-in-and-out");

  await tap("Copy");
  await until("it is copied", async () => (await page.evaluate(() => navigator.clipboard.readText())).endsWith("tail -n 2"));
  await tapOn(page.locator(".step-line"));
  await tapOn(page.locator(".tool summary").first());
  assert.deepEqual(await page.locator(".diff :is(del, ins)").allTextContents(), ["june,1800", "june,180"]);
  await look("diff");
  await tap("meter readings.csv");
  await page.getByRole("cell", { name: "1800" }).waitFor();
  await look("attachment-preview");
  const [download] = await Promise.all([page.waitForEvent("download"), tap("Download")]);
  assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path())], [table.name, table.buffer]);
});

test("a turn is steered, fails, and is tried again; then its conversation is found, renamed, exported and put away", async (t) => {
  const { model, server, page, look, tap, see, reaches, choose, send, said } = await setUpAgent(t);
  await model.script({ text: "Looking at trains.", hold: true }, { refusal: [402, "Your credit balance is too low"] }, { text: "The ferry leaves at nine." });
  await send("Get me to the island");
  await see("Looking");
  await page.getByPlaceholder("Steer it").waitFor();
  await send("By boat");
  await page.locator("#events .message", { hasText: "By boat" }).waitFor();
  await model.release();
  await see("too low");
  await look("failed");
  await tap("Try again");
  await see("at nine.");
  await reaches("idle");
  assert.deepEqual(await said(), ["Get me to the island", "By boat", "Looking at trains.", "The ferry leaves at nine."]);
  assert.equal(await page.getByRole("button", { name: "Try again" }).count(), 0);

  const title = `رحلة 🏝️ ${"W".repeat(80)}`;
  await tapOn(page.locator(".menu summary"));
  await look("menu");
  await tap("Rename, export, delete");
  await page.getByLabel("Title").fill(title);
  await tap("Rename");
  await choose("Rename");
  await look("details");
  const [download] = await Promise.all([page.waitForEvent("download"), tap("Export as Markdown")]);
  assert.match(readFileSync(await download.path(), "utf8"), /^# رحلة.*The ferry leaves/s);
  await tap("Archive");
  await tap("Archived conversations");
  await see(title);

  await page.goto(server.origin);
  await tap("Search");
  await look("search-empty");
  await page.getByRole("searchbox").fill("ferries");
  await page.keyboard.press("Enter");
  await page.locator("mark", { hasText: "ferry" }).waitFor();
  await look("search");
  await tap("رحلة");
  await choose("Rename");
  await tapOn(page.getByText("Delete this conversation"));
  await tap("Delete for good");
  await see("Hello, I’m");
});

test("home shows each agent's state as it changes, with approvals on top, and makes an agent in two taps", async (t) => {
  const { model, server, page, look, tap, see } = await setUpAgent(t);
  await page.goto(server.origin);
  await tap("Not now");
  await tap("New agent");
  await tap("Create");
  await see("Hello, I’m");
  await tap("Back");
  const row = (name) => page.locator(`main [data-agent^="${name}"]`);
  server.cli(["agent", "create", `مساعد 🔥 ${"W".repeat(50)}`]);
  await row("مساعد").getByText("Asleep").waitFor();

  server.cli(["agent", "create", "Garden", "--model", "test/scripted"]);
  await model.script({ text: "Frost is due on Sunday, so I would cover the beans tonight." }, { calls: [bash("rm -r old-photos")] }, { text: "Still at it.", hold: true }, { text: "Removed." });
  server.cli(["ask", "Garden", "How is the weather?", "--detach"]);
  await row("Garden").getByLabel("Unread").waitFor();
  await server.api("PATCH", "/agents/Assistant", { tools: { bash: "ask" } });
  server.cli(["ask", "Assistant", "Tidy up", "--detach"]);
  await row("Assistant").getByText("Needs you").waitFor();
  server.cli(["ask", "Ada", "Compare the three quotes for the roof", "--detach"]);
  await row("Ada").getByText("Working").waitFor();
  await look("home");
  await tap("Allow once");
  await row("Assistant").getByText("Removed.").waitFor();
  await page.locator(".approval").waitFor({ state: "detached" });
});

test("a conversation opens at what is new, and a desk that nobody sits at does not read it", async (t) => {
  const { model, server, another, page, look, reaches, send } = await setUpAgent(t);
  const extras = "See https://example.org/tides.[^1]\n\nשלום, עולם.\n\n- [x] Pack\n- [ ] Sail\n\n| Day | Height |\n| - | -: |\n| 2026-01-01 | 4.2 |\n\n[^1]: By the harbour.";
  await model.script({ text: "Short." }, { text: `${extras}\n\n${"More.\n\n".repeat(60)}` }, { text: "Unseen." });
  const isUnread = async () => (await server.api("GET", "/overview")).items[0].unread;
  await send("First");
  await reaches("idle");
  await until("it has been read", async () => !(await isUnread()));
  const conversation = page.url();
  const ask = (text) => server.cli(["ask", "Ada", text, "--detach", "--conversation", conversation.split("/").pop()]);
  await page.goto(server.origin);
  ask("Second");
  await page.locator("main .unread").waitFor();
  await until("the turn has ended", async () => (await server.api("GET", "/overview")).items[0].standing !== "working");
  await page.goto(conversation);
  await until("it is at the mark", async () => Math.abs((await topOf(page.locator(".new"))) - 100) < 40);
  await look("unread");
  await page.goto("about:blank");

  const desk = await another({ isMobile: false, hasTouch: false });
  await desk.context.clock.install();
  await desk.page.goto(JSON.parse(server.cli(["link", "--json"])).url);
  // No mouse, which Chromium may report again on a new page. And its scripts must have begun before the time passes.
  await desk.page.getByRole("button").press("Enter");
  await desk.page.waitForURL(`${server.origin}/`);
  await desk.page.goto(conversation);
  await desk.context.clock.fastForward("10:00");
  ask("Third");
  await desk.see("Unseen.");
  await desk.page.locator(".turn-end").nth(2).waitFor();
  assert.equal(await isUnread(), true);
  await desk.page.mouse.move(50, 50);
  await until("it has been read", async () => !(await isUnread()));
});
