// The state of a document on a card. It follows from two things only: the person's last label, and the server's word.

import { stageOf } from "./outbox.js";

const byWhom = ({ label, source }) => `${label ?? "a withdrawal"}${source ? ` by ${source}` : ""}`;

const STAGES = {
  saving: ({ label, delay }) => ["waiting", `${label}: ${delay ? "not saved yet, trying again" : "saving…"}`],
  failed: ({ label, failure }) => ["bad", `${label}: not saved, ${failure}`],
  pending: ({ label }) => ["waiting", `${label}: saved, not learned yet`],
  counts: (label) => ["good", `✓ ${byWhom(label)}`],
  overruled: ({ label, fate }) => ["warning", `${label}: overruled, ${byWhom(fate.by)} counts`],
  dead_lettered: ({ label, fate }) => ["bad", `${label}: dead-lettered, ${fate.reason}`],
  not_learned: ({ label, fate }) => ["bad", `${label}: not learned, ${fate.reason}`],
  undoing: ({ label, delay }) => [
    "waiting",
    `${label}: ${delay ? "not taken back yet, trying again" : "taking back…"}`,
  ],
  undone: ({ label }) => ["", `${label}: taken back`],
  erased: () => ["", "erased"],
};

/** The state of one of the person's labels: its `name`, a `tone` and `words` to show, and the class that it gives. */
export function stateOfLabel(label) {
  const name = stageOf(label);
  const [tone, words] = STAGES[name](label);
  const chosen = ["saving", "pending", "counts"].includes(name)
    ? label.label
    : name === "overruled" && label.fate.by.label;
  return { name, tone, words, chosen: chosen || null };
}

/** `subject` is a document with what the server last said of it; `own` is the person's last label on that version. */
export function stateOf({ erased, labeled, fingerprint }, own) {
  if (erased) return { name: "erased", tone: "", words: "erased", chosen: null };
  if (own && !["counts", "undone", "erased"].includes(stageOf(own))) return stateOfLabel(own);
  const takenBack = own && stageOf(own) === "undone" && own.receipt.timestamp === labeled?.timestamp;
  if (!labeled || takenBack) return { name: "unlabeled", tone: "", words: "", chosen: null };
  if (!fingerprint || fingerprint === labeled.fingerprint) {
    return { name: "counts", tone: "good", words: `✓ ${byWhom(labeled)}`, chosen: labeled.label };
  }
  return { name: "other_version", tone: "warning", words: `another version is ${byWhom(labeled)}`, chosen: null };
}
