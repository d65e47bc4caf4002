// Walks through docs/getting-started.md as it is written, and takes the manual's pictures. `tests/run pictures` runs it.
//
// The app, the machine, the mail server and the calendar are real. The model's words are scripted.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { KEY, bash, setUp } from "./harness.mjs";
import { OFFSET, PASSWORD, startProvider } from "./provider.mjs";

const docs = join(import.meta.dirname, "../../docs");

const BRIEFING = `Good morning. Two things today:

- **09:00** Dentist, for an hour
- **16:30** Swimming lesson. The bag is still in the car

**One mail needs you.** The garage has the car's service on Friday at 08:00, and asks you to confirm.

The electricity bill has come too: €84, paid by direct debit on the 12th.`;

const CHART = `cat >chart.py <<'END'
import csv
from PIL import Image, ImageDraw, ImageFont
chart = Image.new("RGB", (800, 560), "white")
draw, font = ImageDraw.Draw(chart), ImageFont.load_default(32)
draw.text((400, 50), "Electricity, in euros", "black", font, "mm")
for place, (month, cost) in enumerate(csv.reader(open("bills.csv"))):
    middle, top = 100 + place * 120, 480 - int(cost) * 4
    draw.rectangle((middle - 42, top, middle + 42, 480), "#b4491f")
    draw.text((middle, top - 24), cost, "black", font, "mm")
    draw.text((middle, 515), month, "dimgray", font, "mm")
chart.save("electricity.png")
END
python3 chart.py`;

test("from the sign-in link to a briefing", async (t) => {
  const { page, context, server, model, tap, see, send, reaches } = await setUp(t, { timezoneId: "Europe/Lisbon" });
  const offset = OFFSET + 2000;
  const { folder } = await startProvider(t, offset);
  writeFileSync(join(folder, "mail/me/new/1"), "From: Hill Road Garage <service@garage.example>\nTo: me@example.com\nSubject: Your service on Friday\nMessage-ID: <a@garage.example>\n\nPlease confirm 08:00.\n");
  const shoot = (options) => page.waitForTimeout(800).then(() => page.screenshot(options));
  const picture = (name) => shoot({ path: join(docs, `pictures/${name}.png`), scale: "css" });

  await page.goto(server.link);
  await picture("sign-in");
  await tap("Sign in");
  await tap("Connect a model");
  await see("Ollama");
  await picture("connect-a-model");
  await tap("llama.cpp");
  await page.getByLabel("Base URL").fill(`${model.url}/v1`);
  await page.getByLabel("API key").fill(KEY);
  await tap("Test and save");
  await tap("scripted");
  await page.getByLabel("Name", { exact: true }).fill("Wren");
  await picture("pick-a-start");
  await tap("Create");
  await see("Get to know me");
  await picture("first-message");
  await model.title("Getting to know you");
  await model.script({ text: "Gladly. What should I call you, and where do you live?" });
  await tap("Get to know me");
  await see("where do you live?");
  await reaches("idle");

  await page.goto(server.origin);
  await picture("next-steps");
  await tap("Connect mail and calendar");
  await tap("Fastmail");
  await picture("connect-mail");
  await tap("Other");
  await page.getByLabel("Mail address").fill("me@example.com");
  await page.getByLabel("Password").fill(PASSWORD);
  await tapOn(page.getByText("Servers, and the name"));
  await page.getByLabel("IMAP server").fill(`127.0.0.1:${offset + 143}`);
  await page.getByLabel("SMTP server").fill(`127.0.0.1:${offset + 587}`);
  await tap("Connect");
  await see("Connected.");

  await page.goto(server.origin);
  await tap("Get a morning briefing");
  await tap("Save");
  await model.script({ calls: [bash("tools mail search is:unread", "Reading your mail and calendar"), bash("date")] }, { text: BRIEFING });
  await tap("Run now");
  await see("One mail needs you");
  await picture("briefing");
  const screens = [await shoot()];

  const confirm = "tools mail reply $(tools mail search --json | jq -r '.[0].id') --text 'Friday at 08:00 suits me. Could you check the wipers too?'";
  await page.goto(`${server.origin}/agents/Wren`);
  await model.script({ calls: [bash(confirm, "Writing to the garage")] }, { text: "It is not sent." });
  await send("Say yes to the garage, and ask about the wipers");
  await page.locator(".approval").waitFor();
  screens.push(await shoot());
  await tap("No");
  await see("It is not sent.");

  await page.goto(`${server.origin}/agents/Wren`);
  await model.title("Electricity this year");
  const bills = "printf '%s\\n' Jul,52 Aug,48 Sep,55 Oct,63 Nov,76 Dec,84 >bills.csv";
  const calls = [bash("tools mail search electricity", "Finding the bills"), bash(bills, "Adding them up"), bash(CHART, "Drawing a chart")];
  await model.script({ calls }, { text: "You have paid **€378** since July. It has risen each month since August, and December is the highest, at €84.\n\n![Electricity by month](/workspace/electricity.png)" });
  await send("What have we spent on electricity?");
  await see("since July");
  await reaches("idle");
  screens.push(await shoot());

  const sheet = await context.browser().newPage({ viewport: { width: 1290, height: 904 }, deviceScaleFactor: 1.25 });
  const images = screens.map((png) => `<img width=390 style="border-radius: 28px; outline: 1px solid #8886" src="data:image/png;base64,${png.toString("base64")}">`);
  await sheet.setContent(`<body style="display: flex; gap: 30px; margin: 30px">${images.join("")}`);
  await sheet.screenshot({ path: join(docs, "screens.png"), omitBackground: true });
});
