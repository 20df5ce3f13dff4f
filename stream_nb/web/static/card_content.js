// What a card shows of a prediction: its verdict, and its text with the evidence marked.

import { clock, counted, html, percent } from "./dom.js";

const EVIDENCE_LISTED = 5;
const NOTABLE_CHANGE = 0.05; // in probability, between the published verdict and today's
const NOTABLE_RIVAL = 0.1; // the probability from which the second class is shown
const STATUS_WORDS = { tie: "tie", no_evidence: "no evidence", not_ready: "needs two classes", invalid: "invalid" };

const signed = (weight) => `${weight < 0 ? "−" : "+"}${Math.abs(weight).toFixed(2)}`;
const side = (weight) => (weight > 0 ? "for" : "against");
export const confidence = (prediction) => Math.max(0, ...Object.values(prediction.probabilities));

function verdict(prediction) {
  return [
    prediction.label !== null && [
      html("b.class", {}, prediction.label),
      html("span", {}, percent(Math.min(confidence(prediction), 0.9999))),
    ],
    prediction.status !== "ok" && html("span.tag", {}, STATUS_WORDS[prediction.status]),
  ];
}

export function heading({ prediction, current, document, timestamp, author }) {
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
    prediction.risk !== undefined &&
      Object.keys(prediction.probabilities).length > 2 && // with two, the verdict says as much
      html("span.verdict", {}, "risk", html("span", {}, percent(prediction.risk))),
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

export function body({ prediction, current, document, pieces }) {
  if (!document) return html("p.note", {}, "No text: it is too old, or erased.");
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
    document.vector && html("p.note", {}, `Has a vector of ${counted(document.vector.length, "number")}.`),
    !document.whole && html("p.note", {}, "Only a part of this document is shown."),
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

/** Scrolls a long text, which must be in the page, to its strongest mark. */
export function openAtMarks(node) {
  const text = node.querySelector(".text");
  const strongest = text?.querySelector('mark[style*="--strength: 1;"]');
  if (strongest) text.scrollTop = strongest.offsetTop - text.clientHeight / 3;
}
