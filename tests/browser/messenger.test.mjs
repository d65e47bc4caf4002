// What people expect of a chat app.

import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

const RICH = `The total is $\\sum_{i=1}^{n} x_i$, and it costs $5 or $6.

$$\\begin{aligned} \\frac{a}{b} &= \\boxed{\\sqrt{2}} \\\\ c + d + e &= 1 \\end{aligned}$$

\`\`\`python
def total(items):  # in euros
    return sum(item.price for item in items if item.name != "<b>")
\`\`\``;

const DESKTOP = { isMobile: false, hasTouch: false, viewport: { width: 1280, height: 800 } };

test("steps fold into a line, waiting says for what, and coming back lands on the answer", async (t) => {
  const { page, model, look, see, send, reaches } = await setUpAgent(t);
  const steps = Array.from({ length: 11 }, (_, place) => bash(`echo page ${place}`, "Reading the timetable"));
  const answer = `The first train is at 06:42.\n\n${"Then there is another.\n\n".repeat(60)}That is all.`;
  await model.title("Trains to Porto");
  await model.script({ calls: steps }, { calls: [bash("until [ -e go ]; do sleep 0.1; done", "Checking the platform")] }, { text: answer });
  await send("When is the first train to Porto?");
  await page.locator(".step-line", { hasText: "Checking the platform · 12 steps" }).waitFor();
  await see(/Waiting for the command to finish · \d+ s/);
  assert.equal(await page.locator(".tool:visible").count(), 0);
  await look("steps-working");

  const conversation = page.url();
  await page.goto(new URL("/agents/Ada/files", conversation).href);
  await page.locator("#upload").setInputFiles({ name: "go", mimeType: "text/plain", buffer: Buffer.from("go") });
  await page.getByRole("link", { name: /^go/ }).waitFor();
  await page.goto(new URL("/agents/Ada", conversation).href);
  await until("it has a title", () => page.reload().then(() => page.locator("main").getByText("Trains to Porto").isVisible()));
  await page.goto(conversation);
  await reaches("idle");
  const { y } = await page.locator("#events").getByText("The first train is at 06:42.").boundingBox();
  assert.ok(y > 0 && y < 500, `the answer starts at ${y}`);
  await look("steps-folded");
  await tapOn(page.locator(".step-line", { hasText: "Reading the timetable · 12 steps" }));
  assert.equal(await page.locator(".tool:visible").count(), 12);
  await look("steps-open");
});

test("a fold with a refused step has no tick, though later steps worked", async (t) => {
  const { page, server, model, look, see, send } = await setUpAgent(t);
  server.cli(["egress", "deny", "Ada", "trains.example"]);
  await model.script({ calls: [bash("curl -s http://trains.example/today"), bash("echo two")] }, { text: "I may not look there." });
  await send("When is the first train?");
  await see("I may not look there.");
  await page.locator(".step-line").waitFor();
  assert.equal(await page.locator(".step-line.ended-badly").count(), 1);
  await look("steps-refused");
});

test("a fold has no tick for a step that failed, unless that was done again and worked", async (t) => {
  const { page, model, see, send, reaches } = await setUpAgent(t);
  await model.script({ calls: [bash("exit 1", "Paying the bill"), bash("true", "Making a note")] }, { text: "It is not paid." });
  await model.script({ calls: [bash("exit 1", "Paying the bill"), bash("true", "Paying the bill")] }, { text: "Now it is." });
  for (const answer of ["It is not paid.", "Now it is."]) {
    await send("Pay the bill");
    await see(answer);
    await reaches("idle");
  }
  const lines = () => page.locator(".step-line", { hasText: "Paying the bill" }).evaluateAll((all) => all.map((line) => line.matches(".ended-badly")));
  await until("only the first has no tick", async () => (await lines()).join() === "true,false");
});

test("unlocking the phone lands on the start of an answer that came meanwhile", async (t) => {
  const { page, server, model, see, send, reaches, setHidden } = await setUpAgent(t);
  const answer = `The first train is at 06:42.\n\n${"Then there is another.\n\n".repeat(60)}That is all.`;
  await model.script({ calls: [bash("until [ -e go ]; do sleep 0.1; done", "Checking the platform")] }, { text: answer });
  await send("When is the first train?");
  await see(/Waiting for the command to finish/);
  await setHidden(true);
  server.cli(["exec", "Ada", "--", "touch", "go"]);
  await until("the turn has ended", async () => (await server.api("GET", new URL(page.url()).pathname)).state === "idle");
  await setHidden(false);
  await reaches("idle");
  const { y } = await page.locator("#events").getByText("The first train is at 06:42.").boundingBox();
  assert.ok(y > 0 && y < 500, `the answer starts at ${y}`);
});

test("a reply has colours and maths that plain pages don't load, and is copied and shared as Markdown", async (t) => {
  const { page, context, model, look, tap, see, send, reaches } = await setUpAgent(t);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.addInitScript(() => (navigator.share = async ({ text }) => void (window.shared = text)));
  const hasColours = () => page.evaluate(() => performance.getEntriesByType("resource").some(({ name }) => name.endsWith("code.css")));
  await model.script({ text: "Noted." }, { text: RICH });
  await send(`Keep this:\n${"A line of the log.\n".repeat(80)}The end.`);
  await see("Noted.");
  await reaches("idle");
  assert.equal(await hasColours(), false);
  const paste = page.locator("#events .message");
  const folded = (await paste.boundingBox()).height;
  await look("long-paste");
  await tapOn(page.getByText("Show all"));
  assert.ok(folded < 400 && (await paste.boundingBox()).height > 1000);

  await send("Add it up");
  await see("costs $5 or $6");
  await reaches("idle");
  assert.equal(await page.locator("#events math").count(), 2);
  const colours = () => page.locator("#events .prose pre span").evaluateAll((parts) => new Set(parts.map((part) => getComputedStyle(part).color)).size);
  await until("the code has colours", async () => (await colours()) >= 3);
  assert.match(await page.locator("#events .prose pre").textContent(), /!= "<b>"/);
  await look("code-and-maths");
  await tapOn(page.getByRole("button", { name: "Copy the reply" }).last());
  await until("it is copied", async () => (await page.evaluate(() => navigator.clipboard.readText())) === RICH);
  await tap("Share the reply");
  assert.equal(await page.evaluate(() => window.shared), "Noted.");
});

test("files have previews, and are renamed and moved into a new folder", async (t) => {
  const { page, server, context, look, tap, see } = await setUpAgent(t);
  const paper = await context.newPage();
  await paper.setContent("<h1>School trip</h1><p>Bring a packed lunch.</p>");
  const wave = Buffer.concat([Buffer.from("524946466400000057415645666d74201000000001000100401f0000401f0000010008006461746140000000", "hex"), Buffer.alloc(64, 128)]);
  const files = [
    { name: "letter.pdf", mimeType: "application/pdf", buffer: await paper.pdf() },
    { name: "photo.png", mimeType: "image/png", buffer: await paper.screenshot() },
    { name: "bills.csv", mimeType: "text/csv", buffer: Buffer.from('\ufeffMonth;Cost\r\n"May; late";<b>12,50</b>\r\n') },
    { name: "hum.wav", mimeType: "audio/wav", buffer: wave },
  ];
  await paper.close();
  const folder = `${server.origin}/agents/Ada/files`;
  const isDrawn = (selector) => until("it is drawn", () => page.locator(selector).evaluate((image) => image.naturalWidth > 0));
  await page.goto(folder);
  await page.locator("#upload").setInputFiles(files);
  await page.getByRole("link", { name: "hum.wav" }).waitFor();
  await look("files");

  let release;
  const released = new Promise((resolve) => (release = resolve));
  await context.route(/\/files\/page/, (route) => released.then(() => route.continue()));
  await tap("letter.pdf");
  const topOfLink = async () => (await page.getByRole("link", { name: "Rename or move" }).boundingBox()).y;
  const before = await topOfLink();
  release();
  await isDrawn(".paper img");
  assert.ok(Math.abs((await topOfLink()) - before) < 2, "the page has moved as its picture came");
  await look("file-pdf");
  await page.goto(folder);
  await tap("bills.csv");
  await see("May; late");
  assert.deepEqual(await page.locator("tbody td").allTextContents(), ["May; late", "<b>12,50</b>"]);
  await look("file-csv");
  await page.goto(folder);
  await tap("hum.wav");
  await tap("Play");
  await until("it can be played", () => page.locator("audio").evaluate((audio) => audio.duration > 0));
  await page.goto(folder);
  await tap("photo.png");
  await tapOn(page.locator(".whole-picture"));
  await isDrawn("dialog.viewer img");
  await look("viewer");
  await tap("Close");
  await page.locator("dialog.viewer").waitFor({ state: "detached" });

  await page.goto(folder);
  await tap("New folder");
  await page.getByLabel("Name").fill("School");
  await look("new-folder");
  await tap("Create");
  await tap("letter.pdf");
  await tap("Rename or move");
  await page.getByLabel("Name").fill("photo.png");
  await tap("Save");
  await see("already");
  await page.getByLabel("Name").fill("Trip.pdf");
  await page.getByLabel("In the folder").selectOption("/workspace/School");
  await look("file-move");
  await tap("Save");
  await page.getByRole("link", { name: "Trip.pdf" }).waitFor();
  assert.equal(server.cli(["exec", "Ada", "--", "sh", "-c", "ls *.pdf */*.pdf 2>/dev/null; true"]), "School/Trip.pdf");
});

test("on a desktop the keyboard sends, copies and gets about, and the terminal zooms", async (t) => {
  const { page, context, server, model, another, see } = await setUpAgent(t);
  const desk = await another(DESKTOP);
  await desk.context.addCookies(await context.cookies());
  await desk.context.grantPermissions(["clipboard-read", "clipboard-write"]);
  const { keyboard } = desk.page;
  await model.script({ text: "Good morning." });
  await desk.page.goto(`${server.origin}/agents/Ada`);
  await desk.page.locator("#composer textarea:focus").waitFor();
  await keyboard.type("Hello");
  await keyboard.press("Enter");
  await desk.page.locator("#events").getByText("Good morning.").waitFor();
  await desk.reaches("idle");
  // The conversation is a new page, whose keys work once it has put the cursor in its box.
  await desk.page.locator("#composer textarea:focus").waitFor();
  await keyboard.press("Escape");
  await keyboard.press("c");
  await until("it is copied", async () => (await desk.page.evaluate(() => navigator.clipboard.readText())) === "Good morning.");
  await keyboard.press("?");
  await desk.see("The next and the previous agent");
  await desk.look("keys");
  await keyboard.press("Escape");
  await desk.page.locator("dialog").waitFor({ state: "detached" });
  await keyboard.press("f");
  await desk.page.waitForURL(/\/files$/);

  await page.goto(`${server.origin}/agents/Ada/terminal`);
  const columns = async (mark) => {
    await page.locator("#keyboard").focus();
    await page.keyboard.type(`echo ${mark}=$(tput cols)=\n`);
    const pattern = new RegExp(`${mark}=(\\d+)=`);
    await see(pattern);
    return Number((await page.locator("main").textContent()).match(pattern)[1]);
  };
  await see("workspace");
  const before = await columns("a");
  for (let times = 0; times < 4; times++) await tapOn(page.locator("#zoom-in"));
  let tries = 0;
  await until("the shell is told", async () => (await columns(`b${tries++}`)) < before);
});

test("times and numbers are written as the device writes them, and people's own words are left alone", async (t) => {
  const { page, server, model, see, send, reaches } = await setUpAgent(t, { locale: "en-US" });
  server.cli(["schedule", "add", "Ada", "--cron", "30 19 * * *", "Call at 19:30"]);
  await model.script({ text: "At 19:30, for 1,234.5." });
  await send("When?");
  await see("At 19:30, for 1,234.5.");
  await reaches("idle");
  assert.match(await page.locator(".turn-end").textContent(), /\d:\d\d\s[AP]M/);
  await page.goto(`${server.origin}/agents/Ada/schedules`);
  await see(/7:30\sPM/);
  await see("Call at 19:30");
});

test("a card shows the command that wants a host, and a No is marked and can be taken back", async (t) => {
  const { page, model, look, tap, see, send, reaches } = await setUpAgent(t);
  const fetching = { calls: [bash("curl -s http://trains.example/today")] };
  await model.script(fetching, { text: "You said no." }, fetching);
  await send("Get the timetable");
  await page.locator(".approval .cause", { hasText: "curl -s http://trains.example/today" }).waitFor();
  await look("approval-command");
  await tap("No");
  await see("You said no.");
  await reaches("idle");
  assert.equal(await page.locator(".tool .failed").count(), 1);
  await look("take-back");
  await tap("Take that back");
  await page.locator(".approval", { hasText: "trains.example" }).waitFor();
});
