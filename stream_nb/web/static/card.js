// One prediction: its verdict, its text with the evidence marked, and the controls that label it.

import { clock, draw, html, percent } from "./dom.js";
import { sameClass } from "./labeling.js";

const EVIDENCE_LISTED = 5;
const NOTABLE_CHANGE = 0.05; // in probability, between the published verdict and today's
const NOTABLE_RIVAL = 0.1; // the probability from which the second class is shown
const STATUS_WORDS = { tie: "tie", no_evidence: "no evidence", not_ready: "needs two classes", invalid: "invalid" };

const signed = (weight) => `${weight < 0 ? "−" : "+"}${Math.abs(weight).toFixed(2)}`;
const side = (weight) => (weight > 0 ? "for" : "against");
const confidence = (prediction) => Math.max(0, ...Object.values(prediction.probabilities));

function verdict(prediction) {
  return [
    prediction.label !== null && [
      html("b.class", {}, prediction.label),
      html("span", {}, percent(Math.min(confidence(prediction), 0.9999))),
    ],
    prediction.status !== "ok" && html("span.tag", {}, STATUS_WORDS[prediction.status]),
  ];
}

function heading({ prediction, current, document, timestamp, author }) {
  const action = prediction.action ?? prediction.shadow_action;
  const rival = Object.entries(prediction.probabilities)
    .filter(([name]) => name !== prediction.label)
    .sort((a, b) => b[1] - a[1])[0];
  const changed =
    current?.status === "ok" &&
    document.whole &&
    (current.label !== prediction.label || Math.abs(confidence(current) - confidence(prediction)) > NOTABLE_CHANGE);
  return [
    action && html(`span.tag.${action}`, {}, prediction.shadow_action ? `would ${action}` : action),
    prediction.audit && html("span.tag", {}, "audit"),
    html("span.verdict", {}, verdict(prediction)),
    rival?.[1] >= NOTABLE_RIVAL &&
      html("span.verdict", {}, html("bdi", {}, rival[0]), html("span", {}, percent(rival[1]))),
    changed && html("span.verdict.now", { title: "What the model says of it now" }, "now", verdict(current)),
    timestamp &&
      html(
        "span.origin",
        {},
        [author, prediction.id].map((x) => x && html("bdi", {}, x)),
        clock(timestamp),
      ),
  ];
}

function marked(pieces) {
  const strongest = Math.max(...pieces.map((piece) => Math.abs(piece.weight)));
  return pieces.map(({ text, weight }) => {
    const vars = { "--strength": Math.abs(weight) / strongest };
    return weight ? html(`mark.${side(weight)}`, { title: signed(weight), vars }, text) : text;
  });
}

function body({ prediction, current, document, pieces }) {
  if (!document) {
    const invalid = prediction.status === "invalid";
    return html(
      "p.note",
      {},
      invalid ? "See the dead letters." : "No text: it is not indexed yet, too old, or erased.",
    );
  }
  const published = prediction.evidence?.length > 0;
  const evidence = [...((published ? prediction : current)?.evidence ?? [])];
  const strongest = evidence.sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight)).slice(0, EVIDENCE_LISTED);
  const features = Object.entries(document.features ?? {});
  return [
    document.text && html("p.text", { dir: "auto" }, marked(pieces)),
    features.length > 0 &&
      html(
        "p.features",
        {},
        features.map(([name, value]) => html("span", {}, html("i", {}, name), ` ${value}`)),
      ),
    !document.whole && html("p.note", {}, "Only the start of this document is shown."),
    strongest.length > 0 &&
      html(
        "p.evidence",
        {},
        published ? "Evidence" : "Evidence now",
        strongest.map(({ feature, weight }) =>
          html("span", {}, html("bdi", {}, feature), " ", html(`b.${side(weight)}`, {}, signed(weight))),
        ),
      ),
  ];
}

export class Card {
  #labeling;
  #parts = {
    heading: html("header"),
    body: html("div.body"),
    buttons: html("span.choices"),
    decision: html("span.decision"),
  };
  #typed = html("input", { list: "classes", "aria-label": "Class", maxlength: 500, autocomplete: "off" });

  constructor(labeling) {
    this.#labeling = labeling;
    const { heading, body, buttons, decision } = this.#parts;
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.#typed.value.trim() && this.#label(this.#typed.value.trim())) this.#typed.value = "";
    };
    this.controls = html("footer", {}, buttons, html("form", { onsubmit }, this.#typed), decision);
    this.node = html(
      "article.card",
      { tabindex: 0, onkeydown: (event) => this.#pressed(event) },
      heading,
      body,
      this.controls,
    );
  }

  /** `text` is the whole document, where the caller has it. */
  show(item = this.item, text = this.text) {
    Object.assign(this, { item, text });
    const decision = this.#labeling.decision(item);
    // The published ranking never changes, so the buttons do not move under the pointer.
    const ranked = confidence(item.prediction) ? item.prediction : (item.current ?? item.prediction);
    this.choices = item.document ? this.#labeling.choices(ranked) : [];
    this.controls.hidden = !item.document;
    this.#typed.placeholder = this.choices.length ? "other class…" : "type a class, then Enter";
    this.#typed.size = this.#typed.placeholder.length + 1;
    draw(this.#parts.heading, item, heading);
    draw(this.#parts.body, { ...item, labeled: null, current: { evidence: item.current?.evidence } }, body);
    draw(this.#parts.buttons, [this.choices, decision?.label], () =>
      this.choices.map((name, index) => {
        const chosen = Boolean(decision) && sameClass(decision.label, name);
        const attributes = { "aria-pressed": chosen, title: `Label as ${name}`, onclick: () => this.#label(name) };
        return html("button.small", attributes, html("kbd", { "aria-hidden": true }, index + 1), html("bdi", {}, name));
      }),
    );
    draw(this.#parts.decision, decision ?? null, () => {
      return (
        decision && ["✓ ", html("b", {}, decision.label), decision.source && [" by ", html("bdi", {}, decision.source)]]
      );
    });
  }

  #label(name) {
    const { prediction, document, author } = this.item;
    // Where the page holds no exact copy (JavaScript rounds numbers), the workers find the document by its id.
    const text = this.text ?? (document.whole && !document.features ? document.text : undefined);
    const sending = this.#labeling.label(this.item, { id: prediction.id, text, author }, name);
    if (sending) this.node.focus({ preventScroll: true });
    return sending;
  }

  #pressed(event) {
    if (event.target === this.#typed || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    if (/^[1-9]$/.test(event.key) && event.key <= this.choices.length) this.#label(this.choices[event.key - 1]);
    else if (event.key === "c") this.#typed.focus();
    else return;
    event.preventDefault();
  }
}
