// Folds each run of steps into one line, which says in words what is being done.
//
// The events stay side by side, since the stream and the scroller find them there. A line only hides those after it.

import { element, make } from "./dom.js";

const events = element("#events");

/** The steps that the reader has unfolded. @type {WeakSet<Element>} */
const unfolded = new WeakSet();
/** @type {WeakMap<Element, Element[]>} */
const runOfLine = new WeakMap();

/** @param {Element} item */
const isStep = (item) => item.hasAttribute("data-step");

/** @param {Element} step */
const wordsOf = (step) => step.querySelector("summary b")?.textContent ?? "";

/** @param {Element[]} steps */
function commonestWords(steps) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const words of steps.map(wordsOf)) counts.set(words, (counts.get(words) ?? 0) + 1);
  // The server says this of a step that it knows nothing about.
  if (counts.size > 1) counts.delete("Running a command");
  return [...counts].reduce((most, next) => (next[1] > most[1] ? next : most))[0];
}

/** Each run starts and ends with a step. An aside, such as "Let me look", is in a run if it is between two steps. */
function findRuns() {
  /** @type {Element[][]} */
  const runs = [[]];
  /** @type {Element[]} */
  let asides = [];
  for (const item of events.children) {
    if (isStep(item)) {
      const run = runs[runs.length - 1];
      run.push(...(run.length > 0 ? asides : []), item);
      asides = [];
    } else if (item.hasAttribute("data-aside")) {
      asides.push(item);
    } else if (!item.matches(".step-line, .new, .plan")) {
      runs.push([]);
      asides = [];
    }
  }
  return runs.filter((run) => run.filter(isStep).length > 1);
}

/**
 * Brings the line in front of a run up to date, and returns it.
 * @param {Element[]} run
 */
function fold(run) {
  const steps = run.filter(isStep);
  const last = steps[steps.length - 1];
  const running = steps.find((step) => step.querySelector(".running"));
  const isOver = !running && Boolean(events.querySelector(`#${last.id} ~ .turn-end`));
  const isOpen = steps.some((step) => unfolded.has(step));
  const words = isOver ? commonestWords(steps) : wordsOf(running ?? last);
  // A later step can mend a failure, but not a refusal. And what the line names has a tick only if that worked in the end.
  const named = steps.filter((step) => wordsOf(step) === words).pop() ?? last;
  const endedBadly = [last, named].some((step) => step.querySelector(".failed")) || steps.some((step) => step.querySelector("[data-refused]"));

  const before = run[0].previousElementSibling;
  const line = before?.matches(".step-line") ? before : events.insertBefore(make("button", { type: "button" }), run[0]);
  line.className = `step-line ${running ? "under-way" : endedBadly ? "ended-badly" : ""}`;
  line.ariaExpanded = String(isOpen);
  const count = ` · ${steps.length} steps`;
  if (line.textContent !== words + count) line.replaceChildren(make("bdi", {}, words), make("span", {}, count));
  runOfLine.set(line, run);
  for (const item of run) item.toggleAttribute("hidden", !isOpen);
  return line;
}

export function foldSteps() {
  const lines = new Set(findRuns().map(fold));
  for (const line of events.querySelectorAll(".step-line")) if (!lines.has(line)) line.remove();
}

events.addEventListener("click", ({ target }) => {
  const line = target instanceof Element && target.closest(".step-line");
  const step = target instanceof Element && target.closest("[data-step]");
  // A step that the reader has opened stays in view when more come.
  if (step) unfolded.add(step);
  if (!line) return;
  for (const item of runOfLine.get(line) ?? []) {
    if (line.ariaExpanded === "true") unfolded.delete(item);
    else unfolded.add(item);
  }
  foldSteps();
});

foldSteps();
