// The Model page. What the status holds follows it; the costly parts are read once a visit, or on request.

import { calibration } from "./charts.js";
import { call } from "./client.js";
import { byId, clear, counted, draw, empty, html, number, percent } from "./dom.js";
import { classQuality, confusion, topFeatures } from "./panels.js";
import { place } from "./place.js";
import { sources, suspectCard } from "./sources.js";

const FROM_STATUS = ["calibration", "confusion", "class-quality", "policy"];
const COSTLY = ["top", "sources", "suspects"];
const SUSPECTS_SHOWN = 10;
const MANY_CLASSES = 12;

export class ModelPage {
  cards = [];
  #labeling;
  #model;
  #loaded = false;

  constructor(labeling) {
    this.#labeling = labeling;
    byId("reload").onclick = () => place.moved();
  }

  open(model) {
    [this.#model, this.#loaded, this.cards] = [model, false, []];
    for (const id of [...FROM_STATUS, ...COSTLY]) clear(byId(id), "Loading…");
    byId("quality-note").textContent = "";
  }

  fail(reason) {
    for (const id of this.#loaded ? FROM_STATUS : [...FROM_STATUS, ...COSTLY]) clear(byId(id), `Not known: ${reason}`);
  }

  show({ quality, quality_note, documents, policy }, signal) {
    draw(byId("calibration"), quality, calibration);
    draw(byId("confusion"), quality?.confusion ?? null, confusion);
    draw(byId("class-quality"), quality?.classes ?? null, classQuality);
    draw(byId("policy"), [policy ?? null, this.#model.thresholds], ([status, fixed]) => thresholds(status, fixed));
    byId("quality-note").textContent = `These figures are ${quality_note}.`;
    if (!this.#loaded) this.#loadCostly(documents, signal);
    this.#loaded = true;
  }

  /** One at a time, to spare the server. */
  async #loadCostly(documents, signal) {
    const model = this.#model;
    const load = (id, limit, render) =>
      call(id, { query: { model: model.name, limit }, signal }).then(
        (answer) => draw(byId(id), answer, render),
        (error) => signal.aborted || clear(byId(id), error.message),
      );
    await load("sources", undefined, ({ models }) => sources(models[model.name], model.name));
    await load("suspects", SUSPECTS_SHOWN, ({ models }) => {
      this.cards = models[model.name].map((suspect) => suspectCard(this.#labeling, model, suspect));
      return this.cards.length ? this.cards.map((card) => card.node) : empty("No label looks wrong.");
    });
    await load("top", Object.keys(documents).length > MANY_CLASSES ? 5 : 10, (top) => topFeatures({ top, documents }));
  }
}

/** `fixed` has the settings' thresholds by action and class; `status` those that follow from a target. */
function thresholds(status, fixed) {
  const facts = Object.entries(fixed).flatMap(([action, classes]) =>
    Object.entries(classes).map(([name, share]) => [action, `${name} from ${percent(share)}`]),
  );
  const onRisk = (threshold, target) =>
    `${threshold === null ? "no threshold yet" : `risk from ${percent(threshold)}`}; ${target}`;
  const audited = ({ labels, share, low, high }) =>
    `${percent(share)} (${percent(low)} to ${percent(high)}), from ${counted(labels, "audit label")}`;
  const needed = Object.entries(status?.labels_needed ?? {}).map(([name, count]) => `${number(count)} ${name}`);
  const found = [
    ...facts,
    status?.block_precision && [
      "block",
      onRisk(status.block_threshold, `target precision ${percent(status.block_precision)}`),
    ],
    status?.review_recall && [
      "review",
      onRisk(status.review_threshold, `target recall ${percent(status.review_recall)}`),
    ],
    status?.precision_at_least && ["precision", `estimated at ${percent(status.precision_at_least)} or more`],
    status?.audited_blocks && ["audited precision", audited(status.audited_blocks)],
    status?.audited_allows && ["harm among allowed", audited(status.audited_allows)],
    needed.length > 0 && ["labels needed", `about ${needed.join(", ")}`],
  ].filter(Boolean);
  if (!found.length) return empty("This model has no thresholds.");
  return [
    html(
      "dl",
      {},
      found.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]),
    ),
    status?.note && html("p.note", {}, status.note),
  ];
}
