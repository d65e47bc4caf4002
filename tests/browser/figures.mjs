// The pages' figures in docs/performance.md: `tests/run bench pages`.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

const RUNS = 7;
const at = (values, part) => values.toSorted((one, other) => one - other)[Math.floor((values.length - 1) * part)].toFixed(0);
const slow = async ({ context, page }) => (await context.newCDPSession(page)).send("Emulation.setCPUThrottlingRate", { rate: 4 });
const words = (count, from = 0) => Array.from({ length: count }, (_, place) => ["lantern", "over", "the", "quiet", "harbour", "and", "tide"][((place + from) * 31) % 7]).join(" ");

const MIXED = (number) =>
  [`## Part ${number}`, `${words(40)} **${words(5)}** ${words(25, 3)}.`, `- ${words(5)}\n- ${words(5, 1)}`, `| a | b |\n| - | - |\n| ${words(2)} | ${words(2)} |`, `\`\`\`\n${words(12)}\n\`\`\``].join("\n\n");

test("the first load", async (t) => {
  const { server, another } = await setUpAgent(t, { wholeBrowser: true });
  let bytes = 0;
  const meter = createServer((near) => {
    const far = connect(new URL(server.origin).port, "127.0.0.1");
    far.on("data", (piece) => (bytes += piece.length)).pipe(near).on("error", () => {}).pipe(far).on("error", () => {});
  }).listen(0, "127.0.0.1").unref();
  await once(meter, "listening");
  const { page, signIn, tap, send, reaches } = await another();
  await signIn(`http://localhost:${meter.address().port}`);
  console.log(`signing in and home: ${bytes} bytes on the wire`);
  await page.waitForFunction(() => navigator.serviceWorker.controller);
  await tap("Ada");
  await send("!true");
  await reaches("idle");
  console.log(`with the whole offline shell, and a first conversation: ${bytes} bytes`);
});

async function longConversation(t, length) {
  const world = await setUpAgent(t, { wholeBrowser: true });
  const { model, server, page } = world;
  await model.script({ calls: [["bash", '{"command": "seq 40"}']] }, { text: MIXED(1) });
  const id = JSON.parse(server.cli(["ask", "Ada", words(20), "--json"])).conversation;
  await server.kill();
  const copy = `WITH RECURSIVE turns (shift) AS (SELECT 6 UNION ALL SELECT shift + 6 FROM turns WHERE shift < ${length - 4})
    INSERT INTO events SELECT conversation_id, seq + shift, at,
      json_replace(body, '$.call', (body ->> 'call') + shift, '$.saw', (body ->> 'saw') + shift, '$.settles', json_array(1 + shift)) FROM events, turns;
    UPDATE conversations SET last_seq = (SELECT max(seq) FROM events);`;
  execFileSync("sqlite3", [join(server.data, "ingle.db"), copy]);
  await server.start();
  await slow(world);
  await page.addInitScript(() => {
    addEventListener("DOMContentLoaded", () => requestAnimationFrame(() => setTimeout(() => (window.usableAt = performance.now()))));
  });
  const times = [];
  for (let run = 0; run < RUNS; run += 1) {
    await page.goto("about:blank");
    await page.goto(`${server.origin}/conversations/${id}`);
    times.push(await until("it is usable", () => page.evaluate(() => window.usableAt)));
  }
  const events = await page.locator("#chat").getAttribute("data-seq");
  console.log(`${events} events, painted at the end with the composer live: ${at(times, 0.5)} ms median, ${at(times, 1)} at worst, of ${RUNS}`);
}

for (const length of [10_000, 100_000]) test(`a conversation of ${length} events`, (t) => longConversation(t, length));

for (const [shape, text] of Object.entries({
  "mixed Markdown": Array.from({ length: 200 }, (_, number) => MIXED(number)).join("\n\n"),
  "one list": Array.from({ length: 2000 }, (_, number) => `- ${words(10, number)}`).join("\n"),
  "one paragraph": words(20_000),
})) {
  test(`a streamed reply of 20,000 words, as ${shape}`, async (t) => {
    const world = await setUpAgent(t, { wholeBrowser: true });
    const { model, page, send, reaches } = world;
    await send("!true");
    await reaches("idle");
    await slow(world);
    await model.script({ text: `${text}\n\nThe end.`, pace_ms: 10 });
    await send("Go");
    const gaps = await page.evaluate(async () => {
      const [all, ends] = [[], document.getElementsByClassName("turn-end")];
      for (let last = await new Promise(requestAnimationFrame), left = 10; left > 0; left -= Number(ends.length > 1)) {
        const now = await new Promise(requestAnimationFrame);
        all.push(now - last);
        last = now;
      }
      return all;
    });
    console.log(`${shape}: between frames, ${at(gaps, 0.5)} ms median, ${at(gaps, 0.99)} at the 99th percentile, ${at(gaps, 1)} at worst, of ${gaps.length}`);
  });
}
