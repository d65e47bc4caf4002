// Whether anybody is looking. A phone locks itself, but a page on a desk stays in view after its user has left.

const AWAY_MS = 180_000;

let activeAt = Date.now();
/** @type {Set<() => unknown>} */
const waiting = new Set();

/** @param {() => unknown} action Done now, or when the user is back. */
export function whenLooking(action) {
  if (matchMedia("(pointer: coarse)").matches || Date.now() - activeAt < AWAY_MS) action();
  else waiting.add(action);
}

function hear() {
  if (document.hidden) return;
  activeAt = Date.now();
  for (const action of waiting) action();
  waiting.clear();
}

for (const sign of ["pointermove", "keydown", "wheel", "visibilitychange"]) document.addEventListener(sign, hear, { passive: true });
