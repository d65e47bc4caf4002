// Importing an assistant: what is chosen is sent once for a preview, and again when the user has agreed.

import { element, parse } from "./dom.js";
import { post, wordsOf } from "./net.js";

const [chooser, report, progress, alert] = ["#choose", "#report", "#progress", "#upload-error"].map(element);
const { mostBytes = "", bulk = "", installed = "" } = chooser.dataset;

/** @type {File | FormData | undefined} */
let upload;
let isSending = false;

/**
 * How many parts of a path lead to a folder that the server has no use for, or 0. `src/import/homes.rs` has the rule.
 * @param {string[]} parts From the chosen folder.
 */
function partsToBulk(parts) {
  if (bulk.split(" ").includes(parts[0])) return 1;
  if (parts[0] === "profiles" ? bulk.split(" ").includes(parts[2]) : parts[0] === "agents" && parts[2] === "sessions") return 3;
  return parts.findIndex((part) => installed.split(" ").includes(part)) + 1;
}

/**
 * An empty file stands for each such folder, so that the report can name it.
 * @param {File[]} files
 */
function formOf(files) {
  const form = new FormData();
  const named = new Set();
  for (const file of files) {
    const [, ...parts] = file.webkitRelativePath.split("/");
    const standIn = parts.slice(0, partsToBulk(parts)).join("/");
    if (!standIn) form.append("file", file, parts.join("/"));
    else if (!named.has(standIn)) form.append("file", new Blob(), standIn);
    named.add(standIn);
  }
  return form;
}

/** @param {Record<string, string>} options */
async function send(options) {
  if (isSending || !upload) return;
  isSending = true;
  alert.textContent = "";
  const waiting = options.dry_run ? "Reading it…" : "Importing. Its machine has to start, which can take a few minutes the first time.";
  const showProgress = (/** @type {number} */ fraction) => (progress.textContent = fraction < 1 ? `Sending… ${Math.round(fraction * 100)}%` : waiting);
  showProgress(0);
  progress.scrollIntoView({ block: "nearest" });
  try {
    const files = upload instanceof File ? [upload] : upload.getAll("file");
    const bytes = files.reduce((sum, file) => sum + (file instanceof File ? file.size : 0), 0);
    if (bytes > Number(mostBytes)) throw new Error(`An import can be at most ${Number(mostBytes) / 2 ** 30} GiB.`);
    const { response } = await post(`/import?${new URLSearchParams(options)}`, upload, showProgress);
    chooser.hidden = true;
    report.replaceChildren(parse(response));
    scrollTo(0, 0);
  } catch (error) {
    alert.textContent = wordsOf(error);
    alert.scrollIntoView({ block: "center" });
  }
  progress.textContent = "";
  isSending = false;
}

/** @param {HTMLFormElement} form */
const choicesIn = (form) => Object.fromEntries([...new FormData(form)].filter(([name]) => name === "name" || name === "keys").map(([name, value]) => [name, String(value)]));

for (const input of chooser.querySelectorAll("input")) {
  input.addEventListener("change", async () => {
    const files = [...(input.files ?? [])];
    if (files.length === 0 || isSending) return;
    upload = input.webkitdirectory ? formOf(files) : files[0];
    await send({ dry_run: "true" });
    input.value = "";
  });
}

report.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) void send(choicesIn(event.target));
});
