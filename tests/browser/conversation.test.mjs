import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";

const HOSTILE = `<img src=x onerror="document.title='run'"><script>document.title='run'</script></pre></details>`;

test("what a user, a model or a tool writes is only ever text", async (t) => {
  const { model, page, look, see, reaches, send } = await setUpAgent(t);
  const remote = `![tracker](${model.url}/pixel.png) [tap](javascript:alert(1)) ${"long".repeat(60)}`;
  await model.script(
    { thinking: HOSTILE, text: `${remote}\n\n${HOSTILE} and more ${" ".repeat(600)}.`, hold: true, calls: [bash(`cat <<'E'\n${HOSTILE}\nE`)] },
    { refusal: [400, HOSTILE] },
  );
  await send(HOSTILE);
  await see("Image: tracker");
  const planted = () => page.locator("main :is(img, script, a[href^=javascript])").count();
  assert.equal(await planted(), 0);
  await model.release();
  await reaches("idle");

  for (const rendering of ["streamed", "loaded"]) {
    assert.equal(await planted(), 0, rendering);
    assert.equal(await page.locator(".worked").textContent(), `${HOSTILE}\n`, rendering);
    assert.equal(await page.locator(".message").textContent(), HOSTILE, rendering);
    assert.ok((await page.locator("#events .alert").textContent()).includes(HOSTILE), rendering);
    await look("hostile");
    await page.reload();
  }
});

test("a running command shows its output, and the stop button ends it", async (t) => {
  const { page, look, tap, see, reaches, send } = await setUpAgent(t);
  await send("!echo so far; sleep 1000");
  await page.locator(".running", { hasText: "so far" }).waitFor();
  await look("running");
  await tap("Stop");
  await reaches("idle");
  await see("The user stopped it.");
  assert.equal(await page.getByRole("button", { name: "Stop" }).count(), 0);
});

test("an image that the agent read is shown from Ingle's own store", async (t) => {
  const { model, server, page, reaches, send } = await setUpAgent(t);
  server.cli(["exec", "Ada", "--", "sh", "-c", "cat >shot.png"], await page.screenshot());
  await model.script({ calls: [["read", '{"path": "shot.png"}']] }, { text: "A page." });
  await send("Look");
  await reaches("idle");
  await tapOn(page.locator(".tool summary"));
  await page.waitForFunction(() => document.querySelector(".tool img").naturalHeight === 1568);
});

test("a conversation works with no JavaScript", async (t) => {
  const { model, server, page, send } = await setUpAgent(t, { javaScriptEnabled: false });
  await model.script({ text: "Plain." });
  await send("!true");
  await page.waitForURL(/conversations/);
  await send("Hello");
  await page.locator(".message", { hasText: "Hello" }).waitFor();
  server.cli(["ask", "Ada", "!true", "--conversation", page.url().split("/").pop()]);
  await page.reload();
  assert.equal(await page.locator(".prose p").textContent(), "Plain.");
});

test("the machine wakes when the user starts to type", async (t) => {
  const { server, page } = await setUpAgent(t);
  const state = () => JSON.parse(server.cli(["machine", "status", "Ada", "--json"])).state;
  assert.equal(state(), "off");
  await Promise.all([page.waitForResponse(/wake$/), page.getByLabel("Message").pressSequentially("H")]);
  assert.match(state(), /starting|running/);
});
