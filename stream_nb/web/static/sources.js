// Each source's record, with what rolling it back would do, and the labels that are likeliest to be wrong.

import { Card } from "./card.js";
import { call } from "./client.js";
import { clock, counted, empty, html, number, percent, table } from "./dom.js";

const CLASSES_NAMED = 5;

function byClass(counts) {
  const ranked = Object.entries(counts).sort((a, b) => b[1] - a[1]);
  const named = ranked.slice(0, CLASSES_NAMED).map(([name, count]) => `${number(count)} ${name}`);
  const others = ranked.slice(CLASSES_NAMED).reduce((sum, [, count]) => sum + count, 0);
  return [...named, ...(others ? [`${number(others)} of other classes`] : [])].join(", ") || "none";
}

export function sources(records, model) {
  if (!Object.keys(records).length) return empty("There are no labels yet.");
  const preview = html("div.preview");
  const rows = Object.entries(records).map(([source, record]) => [
    [html("bdi", {}, source || "(none)"), " ", record.flagged && html("span.tag.block", {}, "flagged")],
    number(record.labels),
    number(record.overruled),
    record.disagreement === null ? "–" : percent(record.disagreement),
    source && html("button.link", { onclick: () => previewRollback(preview, model, source, record) }, "Preview"),
  ]);
  return [table(["Source", "Labels", "Overruled", "Disputed", "Rollback"], rows), preview];
}

async function previewRollback(node, model, source, { since, rollback }) {
  const shown = html("div", {}, empty("Reading the labels…"));
  node.replaceChildren(shown);
  node.scrollIntoView({ block: "nearest" });
  try {
    const { models } = await call("rollback/preview", { query: { source, since } });
    const effects = Object.entries(models).sort((a, b) => (b[0] === model) - (a[0] === model));
    shown.replaceChildren(
      html("h3", {}, "A rollback of ", html("bdi", {}, source), since ? [" since ", clock(since)] : ""),
      ...effects.map(([name, { claims, unlearned, restored }]) => {
        const effect = `removes ${counted(claims, "label")}. Stop counting: ${byClass(unlearned)}.`;
        return html("p", {}, `In ${name}, it ${effect} Count again: ${byClass(restored)}.`);
      }),
      html("p.note", {}, "Nothing has been changed. To do it, run this with --yes:"),
      html("pre", {}, rollback ?? "stream-nb rollback --source SOURCE"),
    );
  } catch (error) {
    shown.replaceChildren(html("p.error", {}, error.message));
  }
}

/** A correction names the suspect label, so the server gives it that label's version of the document. */
export function suspectCard(labeling, model, suspect) {
  const { id, label, source, timestamp, probability, likelier, likelier_probability, text } = suspect;
  const scored = ["", 0, 0, timestamp]; // in no topic, so erasures are told by their time
  const content = { corrects: { source, timestamp } };
  const subject = { id, scored, labeled: { label, source, timestamp }, start: text, content };
  const verdict = (words, name, share) => html("span.verdict", {}, words, html("b.class", {}, name), percent(share));
  return new Card(labeling, model, [subject], { [label]: probability, [likelier]: likelier_probability }, [
    [
      verdict("labeled", label, probability),
      verdict("likelier", likelier, likelier_probability),
      html("span.origin", {}, html("bdi", {}, id), clock(timestamp)),
    ],
    text && html("p.text", { dir: "auto" }, text),
  ]);
}
