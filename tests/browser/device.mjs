// One browser with its own storage, and what a test does with it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { PATIENCE_MS, until } from "./wait.mjs";

const SMALL = { width: 360, height: 640 };
const PHONE = { width: 390, height: 844 };
const DESKTOP = { width: 1280, height: 800 };
const AXE = readFileSync(new URL(import.meta.resolve("axe-core/axe.min.js")), "utf8");

/** Runs in the page. A link inside a sentence is exempt from the size of a target. */
function layoutFaults() {
  const start = (element) => element.outerHTML.slice(0, 120);
  const wide = [document.documentElement, ...document.querySelectorAll(".scroller, #pane")].filter((part) => part.scrollWidth > part.clientWidth);
  const targets = [...document.querySelectorAll("a, button, summary, select, textarea, input")].filter((target) => {
    const { width, height } = (target.closest("label") ?? target).getBoundingClientRect();
    return target.id !== "keyboard" && target.checkVisibility() && getComputedStyle(target).display !== "inline" && Math.min(width, height) < 43.5;
  });
  return [...wide.map((part) => `scrolls sideways: ${start(part)}`), ...targets.map((target) => `too small to tap: ${start(target)}`)];
}

/** Runs in the page. Describing the checks that have passed would take axe longer than making them. */
async function accessibilityFaults() {
  const { violations } = await window.axe.run({ preload: false, resultTypes: ["violations"], selectors: false });
  return violations.filter(({ impact }) => impact === "serious" || impact === "critical").map(({ id, nodes }) => `${id} at ${nodes[0].html}`);
}

/** Runs in each page as it starts. */
function noticeLeaving() {
  window.navigation?.addEventListener("navigate", (event) => (window.isLeaving = !event.destination.sameDocument && event.downloadRequest === null));
  window.navigation?.addEventListener("navigateerror", () => (window.isLeaving = false));
}

/** Waits until a page has run its scripts, and is not about to be replaced. */
export function settle(page) {
  async function isSettled() {
    // A form leaves a moment after it is sent. Where scripts are turned off, no timer ever runs.
    if (matchMedia("(scripting: enabled)").matches) await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return !window.isLeaving && document.readyState === "complete";
  }
  return until("the page has arrived", () => page.evaluate(isSettled).catch((error) => assert.match(error.message, /navigation|garbage collected/)));
}

/** Playwright's own `tap` waits neither for a page's scripts, nor for the page that a link or a plain form leads to. */
export async function tapOn(target) {
  await target.waitFor();
  await settle(target.page());
  await target.tap();
  await settle(target.page());
}

export async function openDevice(browser, server, options = {}) {
  const context = await browser.newContext({ viewport: PHONE, deviceScaleFactor: 2, isMobile: true, hasTouch: true, locale: "en-GB", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  await page.addInitScript(noticeLeaving);
  const devtools = await context.newCDPSession(page);

  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => dialog.accept());
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => {
    const { origin } = new URL(request.url());
    if (!request.isNavigationRequest() && origin !== new URL(page.url()).origin && origin !== server.origin) faults.push(`fetched ${request.url()}`);
  });

  /** Checks what must hold on every screen, at each size. */
  async function look(name) {
    const folder = process.env.INGLE_SCREENSHOTS;
    await settle(page);
    // Unlike `page.evaluate`, this lets the browser compile it once for all pages.
    await devtools.send("Runtime.evaluate", { expression: AXE });
    for (const size of [SMALL, DESKTOP, PHONE]) {
      await page.setViewportSize(size);
      await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
      if (folder) await page.waitForTimeout(300);
      assert.deepEqual(await page.evaluate(layoutFaults), [], `${name} at ${size.width}`);
      for (const colorScheme of ["dark", "light"]) {
        await page.emulateMedia({ colorScheme });
        if (folder) await page.screenshot({ path: join(folder, `${name}-${size.width}-${colorScheme}.png`), scale: size === PHONE ? "device" : "css" });
        if (size !== (colorScheme === "dark" ? PHONE : DESKTOP)) continue;
        const found = await page.evaluate(accessibilityFaults);
        assert.deepEqual(found.map((fault) => `${name}, ${colorScheme}: ${fault}`), []);
      }
    }
    assert.deepEqual(faults, []);
  }

  /** A link may have more words than its name, but for the pencil beside each message. */
  const links = (name) => page.getByRole("link", { name }).and(page.locator(":not(.said > a)"));
  const tap = (name) => tapOn(page.getByRole("button", { name, exact: true }).or(links(name)).first());
  const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
  const reaches = (state) => page.locator(`#chat[data-state=${state}]`).waitFor();

  /** Through the menu of a conversation. */
  async function choose(name) {
    await tapOn(page.locator(".menu summary"));
    await tapOn(page.locator(".menu").getByRole("link", { name }));
  }

  async function signIn(origin = server.origin, ...user) {
    await page.goto(origin + new URL(JSON.parse(server.cli(["link", ...user, "--json"])).url).pathname);
    await tap("Sign in");
    await page.waitForURL(`${origin}/`);
  }

  async function send(text) {
    await page.getByLabel("Message").fill(text);
    await tap("Send");
  }

  /** What a locked phone, or a tab in the background, tells its page. */
  const setHidden = (value) =>
    page.evaluate((hidden) => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);

  /** What the user and the agent have said, without what waits in the outbox. */
  const said = () => page.locator("#events :is(.message, .prose p)").allTextContents();

  return { context, page, faults, look, tap, see, reaches, choose, signIn, send, setHidden, said };
}
