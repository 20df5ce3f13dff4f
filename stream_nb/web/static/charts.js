// Small SVG charts.

import { empty, html, number, percent, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [360, 200, 40, 16, 10, 36];
const MOST_POINTS = 40;
export const NOT_MEASURED = "Nothing is measured yet. That takes labels of two classes, and a moment.";

const path = (points) => points.map((point) => point.map((value) => value.toFixed(1))).join(" ");

/** Axes with three ticks each. `marks` is given the function that places a point. */
function chart(title, x, y, marks) {
  const place = (across, up) => [
    LEFT + ((across - x.from) / (x.to - x.from)) * (WIDTH - LEFT - RIGHT),
    HEIGHT - BOTTOM - ((up - y.from) / (y.to - y.from)) * (HEIGHT - TOP - BOTTOM),
  ];
  const ticks = ({ from, to }) => [from, (from + to) / 2, to];
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    ticks(y).map((value) => [
      svg("polyline", { class: "grid", points: path([place(x.from, value), place(x.to, value)]) }),
      svg("text", { x: LEFT - 6, y: place(0, value)[1] + 4, "text-anchor": "end" }, y.format(value)),
    ]),
    ticks(x).map((value, index) => {
      const anchor = ["start", "middle", "end"][index];
      return svg("text", { x: place(value, 0)[0], y: HEIGHT - 20, "text-anchor": anchor }, x.format(value));
    }),
    svg("text", { x: (WIDTH + LEFT - RIGHT) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, title),
    marks(place),
  );
}

function dots(place, points) {
  return points.map(({ x, y, radius = 2.5, title }) => {
    const [cx, cy] = place(x, y);
    return svg("circle", { class: "dot", cx, cy, r: radius }, svg("title", {}, title));
  });
}

/** Points of a few labels each would jump between 0 and 1, so neighbours are pooled. */
function pooled(history) {
  const least = (history.at(-1).documents - history[0].documents) / MOST_POINTS;
  const points = [{ x: history[0].documents, y: history[0].accuracy }];
  let correct = 0;
  history.slice(1).forEach(({ documents, accuracy }, index) => {
    correct += accuracy * (documents - history[index].documents);
    const size = documents - points.at(-1).x;
    if (size < least) return;
    points.push({ x: documents, y: correct / size });
    correct = 0;
  });
  return points;
}

export function learningCurve(history) {
  if (!history.length) return empty(NOT_MEASURED);
  const points = pooled(history).map(({ x, y }) => ({ x, y, title: `${percent(y)} at ${number(x)} labels` }));
  const x = { from: 0, to: 2 * Math.ceil(history.at(-1).documents / 2), format: number };
  const y = { from: Math.min(0.8, Math.floor(5 * Math.min(...points.map(({ y }) => y))) / 5), to: 1, format: percent };
  return chart("estimated accuracy on labels as they arrived", x, y, (place) => [
    svg("polyline", { class: "line", points: path(points.map(({ x, y }) => place(x, y))) }),
    dots(place, points),
  ]);
}

export function calibration(quality) {
  if (!quality?.documents) return empty(NOT_MEASURED);
  const axis = { from: 0, to: 1, format: percent };
  const points = quality.reliability.map(({ confidence, accuracy, documents }) => ({
    x: confidence,
    y: accuracy,
    radius: 2 + 7 * Math.sqrt(documents / quality.documents),
    title: `${percent(documents / quality.documents)} of documents at ${percent(confidence)}: ${percent(accuracy)} right`,
  }));
  return [
    chart("accuracy, by stated confidence", axis, axis, (place) => [
      svg("polyline", { class: "ideal", points: path([place(0, 0), place(1, 1)]) }),
      dots(place, points),
    ]),
    html(
      "p.note",
      {},
      "On the dashed line, a verdict given at 90% is right nine times in ten. ",
      `Estimated calibration error ${percent(quality.calibration_error)}, log loss ${quality.log_loss.toFixed(3)}.`,
    ),
  ];
}

export function sparkline(values) {
  const highest = Math.max(1, ...values);
  const points = values.map((value, index) => [(100 * index) / (values.length - 1), 28 - (26 * value) / highest]);
  const frame = { class: "spark", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": true };
  return values.length > 1 && svg("svg", frame, svg("polyline", { class: "line", points: path(points) }));
}
