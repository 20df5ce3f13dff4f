// The figures, the confusion matrix, top features and dead letters.

import { NOT_MEASURED, sparkline } from "./charts.js";
import { clock, empty, html, number, percent } from "./dom.js";

const LARGEST_MATRIX = 8; // classes; past that, cells are too small to hold a number
const LARGEST_MAP = 100;
const CONFUSIONS_LISTED = 12;

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** `samples` holds the time, record counts and lag of the last few minutes' statuses. */
export function figures({ samples, model }) {
  const rates = (topic) =>
    samples.slice(1).map(({ time, records }, index) => {
      return Math.max(0, (1000 * (records[topic] - samples[index].records[topic])) / (time - samples[index].time));
    });
  const [predictions, { records, lag }] = [rates("predictions"), samples.at(-1)];
  const [counts, quality] = [Object.values(model.documents), model.quality];
  const figure = (title, value, detail, trend = []) =>
    html("div.panel", {}, html("h2", {}, title), html("b", {}, value), sparkline(trend), html("p.note", {}, detail));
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
      `${number(counts.length)} ${counts.length === 1 ? "class" : "classes"}, ${number(model.features)} features`,
    ),
    quality?.documents
      ? figure(
          "Accuracy",
          percent(quality.accuracy),
          `estimated, ± ${percent(quality.accuracy_margin)}, from ${number(quality.documents)} held-out labels`,
        )
      : figure("Accuracy", "–", "not measured yet"),
  ];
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

export function topFeatures({ top, documents, error }) {
  if (error) return empty(error);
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

export function deadLetters(letters) {
  if (!letters.length) return empty("None. Every record could be processed.");
  return letters.map(({ timestamp, error, topic, partition, offset, value }) => {
    const origin = html("span.origin", {}, html("bdi", {}, `${topic}:${partition}:${offset}`), clock(timestamp));
    return html(
      "article.card",
      {},
      html("header", {}, html("span.error", {}, error), origin),
      value && html("pre", {}, value),
    );
  });
}
