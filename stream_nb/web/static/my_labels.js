// The labels that were made in this browser: their page, and the notice of those that need attention.

import { stateOfLabel } from "./card_state.js";
import { byId, clock, counted, draw, empty, html } from "./dom.js";
import { isLost, isUnsent, stands } from "./outbox.js";

const NAMED = 4;

export function showMyLabels(outbox) {
  const labels = outbox.labels.toReversed();
  draw(byId("my-labels"), labels, () => {
    return labels.length ? labels.map((label) => row(label, outbox)) : empty("None have been made in this browser.");
  });
  const [late, lost] = [labels.filter((label) => isUnsent(label) && label.delay), labels.filter(isLost)];
  const unsent = late.length ? labels.filter(isUnsent) : [];
  const notices = [
    [unsent, "calm", "not saved yet, and kept in this browser until then"],
    [lost, "", "did not count"],
  ].filter(([some]) => some.length);
  const texts = notices.map(([some, tone, what]) => {
    const names = some.slice(0, NAMED).map(({ label, id, undo }) => `${undo ? "undo of " : ""}${label} on ${id}`);
    return [tone, `${counted(some.length, "label")} ${what}: ${names.join(", ")}${some.length > NAMED ? ", …" : ""}`];
  });
  draw(byId("unsaved"), texts, () =>
    texts.map(([tone, text]) => html(`a.banner${tone && `.${tone}`}`, { href: "#labels" }, text)),
  );
}

function row(label, outbox) {
  const { tone, words } = stateOfLabel(label);
  return html(
    "article.card",
    {},
    html(
      "header",
      {},
      html("span.decision", { "data-tone": tone }, words),
      stands(label) &&
        html("button.link", { onclick: () => outbox.undo([label]) }, label.failure ? "Dismiss" : "Take back"),
      html("span.origin", {}, html("bdi", {}, label.model), html("bdi", {}, label.id), clock(label.time)),
    ),
    label.start && html("p.text", { dir: "auto" }, label.start),
    label.delay && html("p.note", {}, label.delay),
  );
}
