// A real server, the scripted model, and Chromium at the size of a phone.
//
// With INGLE_SCREENSHOTS set to a folder, every screen that a test looks at is saved there: at 360, 390 and 1280 px, light
// and dark.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

import { openDevice } from "./device.mjs";

export const target = process.env.INGLE_TEST_TARGET ?? resolve(import.meta.dirname, "../../target");
const binary = process.env.INGLE_TEST_BINARY ?? join(target, "debug/ingle");

export const KEY = "sk-canary-5f2b91c07d3e";
export const bash = (command, description) => ["bash", JSON.stringify({ command, description })];

export async function firstLine(child, pattern) {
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
  return { url, script: (...steps) => post("/script", steps), title: (title) => post("/title", title), release: () => post("/release", {}) };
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
    async api(method, path, body) {
      server.token ??= server.cli(["token", "create"]);
      const headers = { authorization: `Bearer ${server.token}`, "content-type": "application/json" };
      const response = await fetch(`${server.origin}/api/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
      const text = await response.text();
      assert.ok(response.ok, text);
      return text && JSON.parse(text);
    },
    data: env.INGLE_DATA,
    async start(more) {
      child = spawn(binary, ["serve"], { env: { ...env, ...more }, stdio: ["ignore", "pipe", "inherit"] });
      return firstLine(child, /https?:\/\/localhost:[\w/-]+/);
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

/** The headless shell takes much less CPU than the whole browser, but it has no notifications, and installs no apps. */
function findChromium(wholeBrowser) {
  const search = wholeBrowser ? "command -v chromium" : "command -v chromium-headless-shell || command -v chromium";
  return process.env.CHROMIUM ?? execFileSync("sh", ["-c", search], { encoding: "utf8" }).trim();
}

/**
 * Nobody is signed in yet. `variables` gives more settings, from the server's scratch folder. `wholeBrowser` and `args` are for
 * Chromium. The rest is for the device.
 */
export async function setUp(t, { variables, wholeBrowser = false, args = [], ...options } = {}) {
  const [model, server] = await Promise.all([startModel(t), startServer(t, variables)]);
  const browser = await chromium.launch({
    executablePath: findChromium(wholeBrowser),
    args: ["--disable-audio-output", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1", ...args],
  });
  t.after(() => browser.close());
  const another = (more) => openDevice(browser, server, more);
  return { model, server, another, ...(await another(options)) };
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
