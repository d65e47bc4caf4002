// `tests/run desktop` runs this, because it needs the desktop's image.

import assert from "node:assert/strict";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

test("an agent is rebuilt with a desktop, which the user watches, zooms, drives and hands back", async (t) => {
  const { page, server, look, tap, see } = await setUpAgent(t);
  const sh = (script) => server.cli(["exec", "Ada", "--", "sh", "-c", script]);
  sh("mkdir /srv/shop; echo orders >/srv/shop/orders; touch list.txt");
  await page.goto(`${server.origin}/agents/Ada/rebuild`);
  await see("/srv/shop");
  await page.getByLabel("Its computer").selectOption("desktop");
  await tap("Rebuild");
  await see("before-rebuild");
  await page.goto(`${server.origin}/agents/Ada`);
  await look("agent-with-a-desktop");
  await tapOn(page.getByText("Watch it, or take control"));
  await page.getByText("Starting the desktop").waitFor({ state: "hidden" });
  sh("tools desktop open mousepad list.txt; tools desktop type 'Milk'");
  await look("desktop-watched");

  await tap("Take control");
  await see("You have control");
  assert.throws(() => sh("tools desktop key Enter 2>&1"));
  const picture = page.getByRole("img", { name: "The desktop" });
  const before = await picture.boundingBox();
  const touch = await page.context().newCDPSession(page);
  const fingers = (type, spread) => touch.send("Input.dispatchTouchEvent", { type, touchPoints: spread ? [-1, 1].map((side) => ({ x: 195 + side * spread, y: before.y + 110 })) : [] });
  await fingers("touchStart", 30);
  for (const spread of [40, 50, 60]) await fingers("touchMove", spread);
  await fingers("touchEnd");
  await until("it is twice as large", async () => Math.round((await picture.boundingBox()).width / before.width) === 2);

  const zoomed = await picture.boundingBox();
  await page.touchscreen.tap(zoomed.x + (zoomed.width * 700) / 1280, zoomed.y + (zoomed.width * 450) / 1280);
  const pointer = "python3 -c 'from Xlib.display import Display; at = Display().screen().root.query_pointer(); print(round(at.root_x, -1), round(at.root_y, -1))'";
  await until("the pointer is there", () => sh(pointer) === "700 450");
  await tap("Keyboard");
  await page.keyboard.type(" and Käse");
  await tap("Ctrl");
  await page.keyboard.type("s");
  await until("it is saved", () => sh("cat list.txt") === "Milk and Käse");
  await look("desktop-driven");
  await page.reload();
  await tap("Hand back");
  await see("Ada is using it");
  sh("tools desktop key Enter");

  server.cli(["machine", "stop", "Ada"]);
  await see("The desktop has closed.");
  assert.equal((await server.api("GET", "/agents/Ada/machine")).state, "off");
});
