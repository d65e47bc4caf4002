// Dates, times and numbers as this device writes them.
//
// The server writes them in one way: "4 Jan 2027", "07:30", "$1.25" and "1,234.5". In an element that has `data-local`, those
// are written again. Nobody's own words are ever in such an element.

const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const DATE = `(?<day>\\d\\d?) (?<month>${MONTHS.join("|")})(?: (?<year>\\d{4}))?`;
const TIME = "(?<hour>\\d\\d):(?<minute>\\d\\d)";
const NUMBER = "(?<dollar>\\$)?(?<whole>\\d+(?:,\\d{3})*)(?:\\.(?<fraction>\\d+))?";
const ANY = new RegExp(`${DATE}|${TIME}|${NUMBER}`, "g");

/** A leap year, for a date that names none. */
const ANY_YEAR = 2000;

/** Making a format takes far longer than using it. @type {Map<string, any>} */
const formats = new Map();

/**
 * @template Format, Options
 * @param {new (locales: undefined, options: Options) => Format} type
 * @param {Options} options
 * @returns {Format}
 */
function format(type, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new type(undefined, options));
  return formats.get(key);
}

/** @param {Record<string, string | undefined>} parts */
function rewritten({ day, month, year, hour, minute, dollar, whole = "", fraction = "" }) {
  if (month) {
    const date = Date.UTC(Number(year ?? ANY_YEAR), MONTHS.indexOf(month), Number(day));
    return format(Intl.DateTimeFormat, { day: "numeric", month: "short", year: year ? "numeric" : undefined, timeZone: "UTC" }).format(date);
  }
  if (hour) return format(Intl.DateTimeFormat, { timeStyle: "short", timeZone: "UTC" }).format(Date.UTC(ANY_YEAR, 0, 1, Number(hour), Number(minute)));
  /** @type {Intl.NumberFormatOptions} */
  const options = { minimumFractionDigits: fraction.length, maximumFractionDigits: fraction.length, useGrouping: whole.length > 4 };
  if (dollar) Object.assign(options, { style: "currency", currency: "USD", currencyDisplay: "narrowSymbol" });
  return format(Intl.NumberFormat, options).format(Number(`${whole.replaceAll(",", "")}.${fraction}`));
}

/** @param {string} text As the server writes it. */
export const localText = (text) => text.replace(ANY, (...match) => rewritten(match.at(-1)));

/** @param {ParentNode} root */
export function localize(root) {
  for (const part of root.querySelectorAll("[data-local]")) {
    part.removeAttribute("data-local");
    part.textContent = localText(part.textContent ?? "");
  }
}

localize(document);
