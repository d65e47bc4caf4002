// Keys, as an xterm spells them.

/** @type {Record<string, string | undefined>} */
const PLAIN = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };
/** @type {Record<string, string | undefined>} */
const LETTERED = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F", F1: "P", F2: "Q", F3: "R", F4: "S" };
/** @type {Record<string, number | undefined>} */
const NUMBERED = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21, F11: 23, F12: 24 };

/**
 * `null` for a key that a terminal does not have.
 * @param {string} key As a keyboard event names it.
 * @param {{ctrlKey: boolean, altKey: boolean, shiftKey?: boolean}} held
 * @param {boolean} applicationCursor
 */
export function spell(key, { ctrlKey, altKey, shiftKey = false }, applicationCursor) {
  const held = Number(shiftKey) + 2 * Number(altKey) + 4 * Number(ctrlKey);
  if (LETTERED[key] && held) return `\x1b[1;${held + 1}${LETTERED[key]}`;
  if (LETTERED[key]) return `\x1b${applicationCursor || key.startsWith("F") ? "O" : "["}${LETTERED[key]}`;
  if (NUMBERED[key]) return `\x1b[${NUMBERED[key]}${held ? `;${held + 1}` : ""}~`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  const letter = PLAIN[key] ?? ([...key].length === 1 ? key : null);
  if (letter === null) return null;
  const controlled = ctrlKey && /^[ @-_a-z]$/.test(letter) ? String.fromCharCode(letter.charCodeAt(0) & 0x1f) : letter;
  return altKey ? `\x1b${controlled}` : controlled;
}
