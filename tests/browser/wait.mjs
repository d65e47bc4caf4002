import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

export const PATIENCE_MS = Number(process.env.INGLE_TEST_PATIENCE_MS ?? 60_000);

/** Polls until `probe` gives something. */
export async function until(what, probe) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await setTimeout(50)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail(`gave up waiting until ${what}`);
}
