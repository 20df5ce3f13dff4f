// Keeps the visible page up to date, and handles the keys.

import { calibration, learningCurve } from "./charts.js";
import { call } from "./client.js";
import { byId, draw, html, number } from "./dom.js";
import { Labeling } from "./labeling.js";
import { confusion, deadLetters, figures, topFeatures } from "./panels.js";
import { Feed, Trial } from "./review.js";

const POLL_INTERVAL = 2000; // ms
const LEARNING_TIME = 500; // ms after a label, when it is worth looking again
const SAMPLES_KEPT = 60;

const labeling = new Labeling(() => {
  feed.redraw();
  trial.redraw();
  setTimeout(refresh, LEARNING_TIME);
});
const feed = new Feed(labeling, refresh);
const trial = new Trial(labeling, () => reporting(() => trial.refresh(byId("model").value)));
const samples = [];
let models;

const PAGES = new Map([
  ["review", (name) => Promise.all([feed.refresh(name, models.get(name)), trial.refresh(name)])],
  ["quality", showQuality],
  ["dead", async () => draw(byId("dead-letters"), (await call("dead-letters")).dead_letters, deadLetters)],
]);
const page = () => (PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "review");

async function loadModels() {
  models = new Map(Object.entries(await call("models")));
  byId("model").replaceChildren(...[...models.keys()].map((name) => html("option", {}, name)));
  if (models.has("default")) byId("model").value = "default";
  byId("model-choice").hidden = models.size < 2;
}

async function showStatus(name) {
  const { records, lag, models: statuses } = await call("status");
  const model = statuses[name];
  const sample = { time: performance.now(), records, lag };
  if (!samples.length || sample.time - samples.at(-1).time > POLL_INTERVAL / 2) samples.push(sample);
  samples.splice(0, samples.length - SAMPLES_KEPT);
  draw(byId("figures"), { samples, model: { ...model, history: null } }, figures);
  for (const node of document.querySelectorAll(".curve")) draw(node, model.history, learningCurve);
  Object.assign(byId("dead-count"), { hidden: !records.dead_letters, textContent: number(records.dead_letters) });
  const building = model.version
    ? "The model is learning its topics."
    : "There is no model yet: start `stream-nb worker`.";
  const notice = model.notice ?? (model.ready ? "" : building);
  Object.assign(byId("notice"), { hidden: !notice, textContent: notice });
  labeling.setModel(name, models.get(name), Object.keys(model.documents));
  return model;
}

async function showQuality(name, { quality, quality_note, documents }) {
  draw(byId("calibration"), quality, calibration);
  draw(byId("confusion"), quality?.confusion ?? null, confusion);
  byId("quality-note").textContent = `Calibration and confusion are ${quality_note}.`;
  const limit = Object.keys(documents).length > 12 ? 5 : 10;
  const ranking = await call("top", { model: name, limit }).then(
    (top) => ({ top, documents }),
    (error) => ({ error: error.message }),
  );
  if (name === byId("model").value) draw(byId("top"), ranking, topFeatures);
}

async function reporting(work) {
  try {
    await work();
    byId("problem").hidden = true;
  } catch (error) {
    Object.assign(byId("problem"), { hidden: false, textContent: error.message });
  }
}

function refresh() {
  return reporting(async () => {
    if (!models) await loadModels();
    const name = byId("model").value;
    const model = await showStatus(name);
    if (name === byId("model").value) await PAGES.get(page())(name, model);
  });
}

function turnPage() {
  for (const node of document.querySelectorAll("[data-page]")) node.hidden = node.dataset.page !== page();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${page()}` ? "page" : null;
}

const KEYS = new Map([
  ["j", () => feed.move(1)],
  ["k", () => feed.move(-1)],
  ["n", () => byId("show-new").hidden || byId("show-new").click()],
  ["u", () => labeling.undo()],
  ["t", () => byId("try-text").focus()],
]);

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  const typing = event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(event.key) || page() !== "review") return;
  event.preventDefault();
  if (!(event.repeat && event.key === "u")) KEYS.get(event.key)();
});
addEventListener("hashchange", () => {
  turnPage();
  refresh();
});
byId("model").onchange = refresh;

turnPage();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL));
}
