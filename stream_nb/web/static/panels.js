// The figures, each class's quality, the confusion matrix and top features.

import { NOT_MEASURED, sparkline } from "./charts.js";
import { counted, empty, html, number, percent, table } from "./dom.js";

const LARGEST_MATRIX = 8; // classes; past that, cells are too small to hold a number
const LARGEST_MAP = 100;
const CONFUSIONS_LISTED = 12;

const sum = (values) => values.reduce((total, value) => total + value, 0);

const figure = (title, value, detail, trend = []) =>
  html(
    "div.panel",
    {},
    html("h2", {}, title),
    html("b", {}, value),
    sparkline(trend),
    html("p.note", { title: detail }, detail),
  );

export const unknownFigures = () =>
  ["Predictions / s", "Lag", "Labels", "Accuracy"].map((title) => figure(title, "–", "not known"));

/** `samples` holds the time, record counts and lag of the last few minutes' statuses. */
export function figures({ samples, model }) {
  const rates = (topic) =>
    samples.slice(1).map(({ time, records }, index) => {
      return Math.max(0, (1000 * (records[topic] - samples[index].records[topic])) / (time - samples[index].time));
    });
  const [predictions, { records, lag }] = [rates("predictions"), samples.at(-1)];
  const [counts, quality] = [Object.values(model.documents), model.quality];
  return [
    figure(
      "Predictions / s",
      predictions.length ? number(predictions.at(-1)) : "–",
      `${number(records.predictions)} in all`,
      predictions,
    ),
    figure(
      "Lag",
      number(lag.labeled + lag.unlabeled),
      `${number(lag.unlabeled)} to score, ${number(lag.labeled)} to learn`,
      samples.map(({ lag }) => lag.labeled + lag.unlabeled),
    ),
    figure(
      "Labels",
      number(sum(counts)),
      `${counted(counts.length, "class", "classes")}, ${number(model.features)} features`,
    ),
    quality?.documents
      ? figure(
          "Accuracy",
          percent(quality.accuracy),
          `estimated, ± ${percent(quality.accuracy_margin)}, on ${number(quality.documents)} labels`,
        )
      : figure("Accuracy", "–", "not measured yet"),
  ];
}

/** The weakest classes come first, in as many tables side by side as fit. */
export function classQuality(classes) {
  const ranked = Object.entries(classes ?? {}).sort((a, b) => a[1].f1 - b[1].f1);
  if (!ranked.length) return empty(NOT_MEASURED);
  const bar = (share) => html("span.share", { vars: { "--share": share } }, percent(share));
  const rows = ranked.map(([name, { precision, recall, support }]) => [
    html("bdi", {}, name),
    bar(precision),
    support ? bar(recall) : "–",
    number(support),
  ]);
  const half = rows.length > LARGEST_MATRIX ? Math.ceil(rows.length / 2) : rows.length;
  const parts = [rows.slice(0, half), rows.slice(half)].filter((part) => part.length);
  return parts.map((part) => table(["Class", "Precision", "Recall", "Tested"], part));
}

export function confusion(counts) {
  const rows = new Map(Object.entries(counts ?? {}).map(([truth, row]) => [truth, new Map(Object.entries(row))]));
  if (!rows.size) return empty(NOT_MEASURED);
  const names = [...new Set([...rows].flatMap(([truth, row]) => [truth, ...row.keys()]))].sort();
  const small = names.length <= LARGEST_MATRIX;
  const heading = (name, scope) => small && html("th", { scope, title: name }, name);
  const line = (truth) => {
    const row = rows.get(truth) ?? new Map();
    const total = sum([...row.values()]);
    const cells = names.map((predicted) => {
      const count = row.get(predicted);
      if (!count) return html("td", {}, small && "·");
      const attributes = {
        title: `${truth} taken for ${predicted}: about ${percent(count / total)}`,
        vars: { "--share": Math.sqrt(count / total) },
      };
      return html(truth === predicted ? "td.right" : "td.wrong", attributes, small && percent(count / total));
    });
    return html("tr", {}, heading(truth, "row"), cells);
  };
  return [
    names.length <= LARGEST_MAP &&
      html(
        "div",
        {},
        html(
          small ? "table.matrix" : "table.matrix.dense",
          {},
          small &&
            html(
              "tr",
              {},
              html("th"),
              names.map((name) => heading(name, "col")),
            ),
          names.map(line),
        ),
        html("p.note", {}, "Estimated shares of each label (rows) by prediction (columns)."),
      ),
    !small && commonestConfusions(rows),
  ];
}

function commonestConfusions(rows) {
  const cells = [...rows].flatMap(([truth, row]) =>
    [...row].map(([predicted, count]) => ({ truth, predicted, share: count / sum([...row.values()]) })),
  );
  const errors = cells.filter((cell) => cell.truth !== cell.predicted).sort((a, b) => b.share - a.share);
  return bars(
    errors.slice(0, CONFUSIONS_LISTED).map(({ truth, predicted, share }) => [`${truth} → ${predicted}`, share]),
    percent,
  );
}

function bars(pairs, format) {
  const row = ([name, value]) =>
    html(
      "li",
      { title: name, vars: { "--share": value / pairs[0][1] } },
      html("bdi", {}, name),
      html("span", {}, format(value)),
    );
  return html("ol.bars", {}, pairs.map(row));
}

export function topFeatures({ top, documents }) {
  const [ranked, counts] = [Object.entries(top), new Map(Object.entries(documents))];
  if (ranked.length < 2) return empty("Features are ranked once there are two classes.");
  const column = ([name, features]) => {
    const size = html("span.note", {}, `${number(counts.get(name) ?? 0)} labels`);
    const pairs = features.map(({ feature, weight }) => [feature, weight]);
    return html(
      "section",
      {},
      html("h3", { title: name }, html("bdi", {}, name), size),
      bars(pairs, (weight) => weight.toFixed(1)),
    );
  };
  return html("div.columns", {}, ranked.map(column));
}
