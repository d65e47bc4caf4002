// A real server, the scripted model, and Chromium at the size of a phone.
//
// With INGLE_SCREENSHOTS set to a folder, every screen that a test looks at is saved there, light and dark.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import axe from "axe-core";
import { chromium } from "playwright-core";

const target = process.env.INGLE_TEST_TARGET ?? resolve(import.meta.dirname, "../../target");
const binary = join(target, "debug/ingle");

export const KEY = "sk-canary-5f2b91c07d3e";
export const bash = (command) => ["bash", JSON.stringify({ command })];

async function firstLine(child, pattern) {
  for await (const line of createInterface(child.stdout)) {
    const found = line.match(pattern);
    if (found) return found[0];
  }
  throw new Error(`${child.spawnfile} ended without printing ${pattern}`);
}

async function startModel(t) {
  const child = spawn(join(target, "debug/examples/scripted-model"), { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.kill());
  const url = await firstLine(child, /http\S+/);
  const post = async (path, body) => {
    const headers = { "content-type": "application/json" };
    assert.ok((await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) })).ok);
  };
  return { url, script: (...steps) => post("/script", steps), release: () => post("/release", {}) };
}

async function startServer(t, variables) {
  const scratch = mkdtempSync(join(tmpdir(), "ingle-"));
  const env = {
    PATH: process.env.PATH,
    INGLE_DATA: join(scratch, "data"),
    INGLE_IMAGES: join(target, "tmp/images"),
    INGLE_IMAGE_PACKAGES: "nodejs",
    INGLE_ISOLATION: "namespace",
    INGLE_LISTEN: "127.0.0.1:0",
    INGLE_LOG: "error",
    ...variables?.(scratch),
  };
  let child;
  const server = {
    cli: (args, input = "") => execFileSync(binary, args, { env, input, encoding: "utf8", timeout: 120_000 }).trim(),
    async start() {
      child = spawn(binary, ["serve"], { env, stdio: ["ignore", "pipe", "inherit"] });
      return firstLine(child, /http:\/\/localhost:[\w/-]+/);
    },
    async kill() {
      if (child.kill("SIGKILL")) await once(child, "exit");
    },
  };
  t.after(() => server.kill().then(() => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 })));
  server.link = await server.start();
  server.origin = new URL(server.link).origin;
  env.INGLE_LISTEN = `127.0.0.1:${new URL(server.link).port}`;
  return server;
}

/** Nobody is signed in yet. `variables` gives more settings, from the server's scratch folder. */
export async function setUp(t, { variables, javaScriptEnabled = true } = {}) {
  const [model, server] = await Promise.all([startModel(t), startServer(t, variables)]);
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
  });
  t.after(() => browser.close());
  const phone = { viewport: { width: 390, height: 844 }, deviceScaleFactor: 2, isMobile: true, hasTouch: true };
  const page = await (await browser.newContext({ ...phone, javaScriptEnabled })).newPage();
  page.setDefaultTimeout(Number(process.env.INGLE_TEST_PATIENCE_MS ?? 60_000));

  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(server.origin) || faults.push(`fetched ${request.url()}`));

  /** Checks what must hold on every screen. */
  async function look(name) {
    assert.deepEqual(faults, []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, `${name} scrolls sideways`);
    await page.evaluate(axe.source);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      const folder = process.env.INGLE_SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${name}-${colorScheme}.png`) });
      const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      assert.deepEqual(serious.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id} at ${nodes[0].html}`), []);
    }
  }

  const tap = (name) => page.getByRole("button", { name, exact: true }).or(page.getByRole("link", { name })).first().tap();
  const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
  const reaches = (state) => page.locator(`#chat[data-state=${state}]`).waitFor();

  async function signIn() {
    await page.goto(server.link);
    await tap("Sign in");
    await page.getByRole("heading", { name: "Agents", exact: true }).waitFor();
  }

  async function send(text) {
    await page.getByLabel("Message").fill(text);
    await tap("Send");
  }

  return { model, server, page, look, tap, see, reaches, signIn, send };
}

/** Signed in, on the page of an agent called Ada that has the scripted model. */
export async function setUpAgent(t, options) {
  const world = await setUp(t, options);
  const { server, model, page } = world;
  server.cli(["provider", "add", "test", "--kind", "anthropic", "--base-url", model.url], KEY);
  server.cli(["agent", "create", "Ada", "--model", "test/scripted"]);
  await world.signIn();
  await page.goto(`${server.origin}/agents/Ada`);
  return world;
}
