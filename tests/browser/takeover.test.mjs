import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

const browse = (...lines) => ({ calls: [bash(lines.map((line) => `tools browser ${line}`).join(" && "))] });

async function openShop(t, server) {
  const child = spawn(process.execPath, [join(import.meta.dirname, "../support/shop.mjs")], { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.kill());
  const address = `127.0.0.1:${String((await once(child.stdout, "data"))[0]).trim()}`;
  server.cli(["egress", "allow", "Ada", "shop.test", "--to", address]);
  return async () => (await fetch(`http://${address}/record`)).json();
}

test("a profile is signed in from the phone, and an agent that needs a code is taken over from and carries on", async (t) => {
  const { server, model, page, look, tap, see, send, choose } = await setUpAgent(t);
  const record = await openShop(t, server);
  const picture = page.locator("#picture");
  const isDrawn = (isLight) =>
    until("the page is drawn", () =>
      picture.evaluate((canvas, light) => {
        const [red, , , alpha] = canvas.getContext("2d").getImageData(2, 2, 1, 1).data;
        return alpha > 0 && red > 128 === light && Math.abs(canvas.width / canvas.height - canvas.clientWidth / canvas.clientHeight) < 0.02;
      }, isLight),
    );
  async function open(address) {
    await page.getByLabel("Address").fill(address);
    await page.keyboard.press("Enter");
    await until("it has loaded", async () => (await record()).requests.some((line) => line.startsWith(`GET ${address.slice(7)}`)));
    await page.locator("#address:not(.loading)").waitFor();
  }

  await page.goto(`${server.origin}/agents/Ada/browser`);
  await tap("Grant it a profile");
  await page.getByLabel("Name").fill("Shopping");
  assert.ok(await page.getByLabel("Grant it to Ada").isChecked());
  await look("profiles-new");
  await tap("Add");
  await tap("Open it, to sign in");
  await see("You have control");

  await open("http://shop.test/lamp");
  await isDrawn(false);
  await tapOn(picture);
  await isDrawn(true);
  await open("http://shop.test/list");
  await tapOn(picture);
  await page.getByRole("button", { name: "Coffee" }).waitFor();
  await look("takeover-list");
  await tap("Coffee");
  await until("the choice has arrived", async () => (await record()).requests.includes("GET shop.test/chose?Coffee"));

  await open("http://shop.test/sign-in");
  await isDrawn(true);
  await picture.tap({ position: { x: 150, y: 100 } });
  await page.locator("#keyboard:focus").waitFor();
  await page.keyboard.type("ada@example.comm");
  for (const key of ["Backspace", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.insertText("c0rrect horse & stäple");
  await look("takeover-alone");
  await page.keyboard.press("Enter");
  await until("it has signed in", async () => (await record()).requests.at(-1).startsWith("GET") && (await record()).sessions.length === 1);
  await tap("Done");
  await see("Seems signed in");
  await look("profile");

  await model.script(browse("acquire", "open http://shop.test", "fill shop totp"), { text: "I need the login." });
  await page.goto(`${server.origin}/agents/Ada`);
  await send("Check my account");
  await see("wants to click and type on");
  await look("approval-site");
  await tap("Allow");
  await see("I need the login.");
  await look("approval-login");
  await model.script(browse("ask The shop wants the code from your phone."), { text: "Over to you." });
  await page.getByLabel("User name").fill("ada@example.com");
  await tap("Save");
  await see("Over to you.");
  await look("approval-takeover");
  await choose("Browser");
  await see("http://shop.test");
  await look("agent-browser");
  await tap("Ada is using it");
  await see("While you drive");
  await until("it is being watched", () => picture.evaluate((canvas) => canvas.getContext("2d").getImageData(2, 2, 1, 1).data[3] > 0));
  await look("takeover-watching");

  await tap("Take control");
  await see("You have control");
  await isDrawn(true);
  await picture.tap({ position: { x: 30, y: 100 } });
  await page.locator("#keyboard:focus").waitFor();
  await page.keyboard.type((await record()).code);
  await look("takeover-driving");
  await page.keyboard.press("Enter");
  await until("the code has been sent", async () => (await record()).requests.some((line) => line.startsWith("POST shop.test/code")));
  await model.script(browse("wait 'Signed in'", "read", "release"), { text: "You are signed in." });
  await tap("Hand back");
  await see("You are signed in.");
  assert.match(await page.locator("#events").textContent(), /Signed in\. Your session is ••••••/);
  assert.deepEqual((await server.api("GET", "/browser/leases")).items, []);
});
