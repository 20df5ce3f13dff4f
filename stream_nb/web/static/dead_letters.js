// The dead letters, by reason.

import { call } from "./client.js";
import { byId, clear, clock, draw, empty, html, number } from "./dom.js";

const opened = new Set(); // the reasons that the person has unfolded

export async function showDeadLetters(signal) {
  const node = byId("dead-letters");
  const answer = await call("dead-letters/groups", { signal }).catch((error) => {
    if (!signal.aborted) clear(node, `Cannot be listed: ${error.message}`);
    throw error;
  });
  draw(node, answer, ({ groups, complete }) => [
    groups.length ? groups.map(group) : complete && empty("None. Every record could be processed."),
    !complete && html("p.note", {}, "Older dead letters are not counted yet."),
  ]);
}

function group({ reason, count, latest: [last, ...earlier] }) {
  const ontoggle = ({ target }) => (target.open ? opened.add(reason) : opened.delete(reason));
  return html(
    "article.card",
    {},
    html("h3", {}, html("span.tag.block", {}, number(count)), " ", reason),
    example(last, reason),
    earlier.length > 0 &&
      html(
        "details",
        { ontoggle, open: opened.has(reason) ? "" : undefined },
        html("summary", {}, `The ${earlier.length} before it`),
        earlier.map((letter) => example(letter, reason)),
      ),
  );
}

function example({ letter: { timestamp, error, topic, partition, offset, value }, id, models, offending }, reason) {
  const fact = (name, text) => text && html("span", {}, html("i", {}, name), " ", text);
  return html(
    "div.letter",
    {},
    html(
      "header",
      {},
      html("p.features", {}, fact("id", id), fact("model", models.join(", ")), fact("at fault", offending)),
      html("span.origin", {}, html("bdi", {}, `${topic}:${partition}:${offset}`), clock(timestamp)),
    ),
    error !== reason && !offending && html("p.error", {}, error),
    value && html("pre", {}, value),
  );
}
