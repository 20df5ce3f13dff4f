// Keeps the visible page up to date, and handles the keys.

import { learningCurve } from "./charts.js";
import { call } from "./client.js";
import { showDeadLetters } from "./dead_letters.js";
import { byId, clear, draw, html, number } from "./dom.js";
import { Labeling } from "./labeling.js";
import { ModelPage } from "./model_page.js";
import { showMyLabels } from "./my_labels.js";
import { stageOf } from "./outbox.js";
import { figures, unknownFigures } from "./panels.js";
import { place } from "./place.js";
import { poll } from "./polling.js";
import { WorkList } from "./review.js";
import { Trial } from "./trial.js";

const LEARNING_TIME = 500; // ms between looks at a label that is saved but not learned
const SAMPLE_INTERVAL = 1000; // ms
const SAMPLES_KEPT = 60;

let onSetup;
const firstSetup = new Promise((resolve) => (onSetup = resolve));
poll(async (signal) => onSetup(await call("console", { signal })));

const labeling = new Labeling(await firstSetup, (moved) => {
  cards().forEach((card) => card.redraw());
  showMyLabels(labeling.outbox);
  if (moved) followNow();
});
const list = new WorkList(labeling);
const trial = new Trial(labeling, () => tryNow());
const modelPage = new ModelPage(labeling);
const curves = document.querySelectorAll(".curve");
const samples = [];
let model;

const cards = () => ({ review: [...list.cards, ...trial.cards], quality: modelPage.cards })[place.page] ?? [];

function chosenModel() {
  const { models } = labeling;
  return models.get(place.get("model")) ?? models.get("default") ?? models.values().next().value;
}

function offerModels() {
  const names = [...labeling.models.keys()];
  draw(byId("model"), names, () => names.map((name) => html("option", {}, name)));
  if (byId("model").value !== model.name) byId("model").value = model.name;
  byId("model-choice").hidden = names.length < 2;
  draw(byId("classes"), labeling.classes(model), (classes) => classes.map((value) => html("option", { value })));
}

function forgetStatus() {
  draw(byId("figures"), null, unknownFigures);
  for (const node of curves) clear(node, "Not known.");
  byId("notice").hidden = true;
}

/** Runs before any request, so nothing of the last model is left to read or to label. */
function turnPage() {
  if (model?.name !== chosenModel().name) forgetStatus();
  model = chosenModel();
  offerModels();
  for (const part of [list, trial, modelPage]) part.open(model);
  for (const node of document.querySelectorAll("[data-page]")) node.hidden = node.dataset.page !== place.page;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${place.page}` ? "page" : null;
  document.body.dataset.shown = place.page;
  showMyLabels(labeling.outbox);
}

async function showStatus(signal) {
  const { records, lag, models } = await call("status", { signal }).catch((error) => {
    if (!signal.aborted) {
      forgetStatus();
      modelPage.fail(error.message);
    }
    throw error;
  });
  const [status, time] = [models[model.name], performance.now()];
  if (!samples.length || time - samples.at(-1).time > SAMPLE_INTERVAL) samples.push({ time, records, lag });
  samples.splice(0, samples.length - SAMPLES_KEPT);
  draw(byId("figures"), { samples, model: { ...status, history: null } }, figures);
  for (const node of curves) draw(node, status.history, learningCurve);
  Object.assign(byId("dead-count"), { hidden: !records.dead_letters, textContent: number(records.dead_letters) });
  const building = status.version
    ? "The model is learning its topics."
    : "There is no model yet: start `stream-nb worker`.";
  const notice = status.notice ?? (status.ready ? "" : building);
  Object.assign(byId("notice"), { hidden: !notice, textContent: notice });
  if (place.page === "quality") modelPage.show(status, signal);
}

onSetup = (setup) => {
  const settingsOf = (found) => JSON.stringify({ ...found, classes: null });
  labeling.configure(setup);
  if (settingsOf(chosenModel()) !== settingsOf(model)) place.moved();
  else offerModels();
};
place.onMove(turnPage);
turnPage();

poll(showStatus);
poll((signal) => ({ review: () => list.refresh(signal), dead: () => showDeadLetters(signal) })[place.page]?.());
const tryNow = poll((signal) => (place.page === "review" ? trial.refresh(signal) : undefined));
const followNow = poll(async (signal) => {
  await labeling.follow(cards(), signal);
  return labeling.outbox.labels.some((label) => stageOf(label) === "pending") ? LEARNING_TIME : undefined;
});

const KEYS = new Map([
  ["j", () => list.move(1)],
  ["k", () => list.move(-1)],
  ["n", () => list.renew()],
  ["u", () => labeling.undoLast()],
  ["t", () => byId("try-text").focus()],
]);

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(event.key)) return;
  if (place.page !== "review" && event.key !== "u") return;
  event.preventDefault();
  if (!(event.repeat && event.key === "u")) KEYS.get(event.key)();
});
addEventListener("classtyped", () => cards().forEach((card) => card.offerClasses()));
byId("model").onchange = ({ target }) => {
  target.blur(); // or the next key would choose another model
  place.go("model", target.value);
};
