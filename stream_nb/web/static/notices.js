// Messages that float over the page. They are seen wherever one has scrolled, and push no card aside.

import { byId, draw, html } from "./dom.js";

const TOAST_TIME = 8000; // ms
const problems = new Map(); // by the task that met them
let hiding;

/** Shows a task's problem until it is reported again with none. */
export function report(task, problem = "") {
  problems.set(task, problem);
  const [first] = [...problems.values()].filter(Boolean); // one outage fails several tasks
  draw(byId("problem"), first ?? "", (text) => text && html("p.banner", { title: text }, text));
}

export function say(text, { failed = false, undoable = false } = {}) {
  byId("toast-text").textContent = text;
  byId("toast").classList.toggle("failed", failed);
  byId("toast").hidden = false;
  byId("undo").hidden = !undoable;
  clearTimeout(hiding);
  hiding = setTimeout(() => (byId("toast").hidden = true), TOAST_TIME);
}
