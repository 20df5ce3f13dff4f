// The person's labels, from the click until their fate is known. They are kept in the browser, so a reload loses none.
//
// A label is sent until Kafka acknowledges it. Every attempt has the same `time`, which makes them one label.

import { call } from "./client.js";

const KEPT = 200; // saved labels; the others are never dropped
const RETRY_INTERVAL = 2000; // ms
const REFUSALS = [400, 404, 409, 413, 422]; // trying again would not help

/** One of saving, failed and undoing, or else what the server last said of it. */
export function stageOf(label) {
  if (label.failure) return "failed";
  if (label.undo) return "undoing";
  return label.receipt ? (label.fate?.state ?? "pending") : "saving";
}

export const isUnsent = (label) => ["saving", "undoing"].includes(stageOf(label));
export const isLost = (label) => ["failed", "dead_lettered", "not_learned"].includes(stageOf(label));
export const stands = (label) => !["undoing", "undone", "erased"].includes(stageOf(label));

export class Outbox {
  labels = []; // oldest first
  #prefix;
  #onChange;
  #flushing = false;

  /** `onChange(changed)` gets the labels that have just reached another stage. */
  constructor(deployment, onChange) {
    this.#prefix = `label ${deployment} `;
    this.#onChange = onChange;
    this.#load();
    addEventListener("storage", () => this.#change([], () => ({})));
    setInterval(() => this.#flush(), RETRY_INTERVAL);
  }

  add(labels) {
    const spent = this.labels.filter((label) => !isUnsent(label) && !isLost(label)).slice(0, -KEPT);
    for (const { key } of spent) localStorage.removeItem(key);
    const added = labels.map((label) => ({ ...label, key: `${this.#prefix}${label.time} ${label.id}` }));
    for (const label of added) localStorage[label.key] = JSON.stringify(label);
    this.#load();
    this.#onChange(added);
    this.#flush();
  }

  /** A label that may have reached Kafka is saved first, since only its receipt can take it back for sure. */
  undo(labels) {
    this.#change(labels, (label) => {
      const neverSaved = label.failure || !(label.tried || label.receipt);
      return neverSaved ? null : { undo: true };
    });
    this.#flush();
  }

  /** Asks what became of the saved labels. Returns a function that records the answers. */
  async askFates(models, signal) {
    const saved = this.labels.filter((label) => label.receipt && stands(label) && models.has(label.model));
    const fates = new Map();
    for (const [model, labels] of Map.groupBy(saved, (label) => label.model)) {
      const body = labels.map((label) => label.receipt).filter((receipt) => "offset" in receipt);
      const states = await call("labels/states", { query: { model }, body, signal });
      body.forEach((receipt, index) => fates.set(JSON.stringify(receipt), states[index]));
    }
    return () =>
      this.#change(saved, (label) => {
        const fate = fates.get(JSON.stringify(label.receipt));
        if (!fate || !stands(label)) return {};
        return { fate, start: ["erased", "undone"].includes(fate.state) ? "" : (fate.start ?? label.start) };
      });
  }

  #load() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
    this.labels = keys.map((key) => JSON.parse(localStorage[key])).sort((a, b) => a.time - b.time);
  }

  /** Applies `fields(label)` to the stored labels, which another tab may have changed. Null deletes one. */
  #change(labels, fields) {
    const changed = [];
    for (const { key } of labels.filter(({ key }) => key in localStorage)) {
      const before = JSON.parse(localStorage[key]);
      const update = fields(before);
      const after = { ...before, ...(update ?? { failure: null, receipt: {}, fate: { state: "undone" } }) };
      if (update) localStorage[key] = JSON.stringify(after);
      else localStorage.removeItem(key);
      if (stageOf(after) !== stageOf(before)) changed.push(after);
    }
    this.#load();
    this.#onChange(changed);
  }

  async #flush() {
    if (this.#flushing || !this.labels.some(isUnsent)) return;
    this.#flushing = true;
    const work = async () => {
      for (this.#load(); this.labels.some(isUnsent); ) {
        // One label on an id at a time: those of one request may share the timestamp that an undo goes by.
        const unsent = this.labels.filter((label) => isUnsent(label) && !label.receipt);
        await this.#send([...Map.groupBy(unsent, ({ id }) => id).values()].map(([first]) => first));
        await this.#takeBack(this.labels.filter((label) => isUnsent(label) && label.receipt));
      }
    };
    try {
      await (navigator.locks?.request(this.#prefix, work) ?? work()); // one tab at a time; plain HTTP has no locks
    } catch (error) {
      this.#change(this.labels.filter(isUnsent), () => ({ delay: error.message }));
    } finally {
      this.#flushing = false;
    }
  }

  async #send(labels) {
    if (!labels.length) return;
    this.#change(labels, () => ({ tried: true }));
    const body = labels.map(({ id, content, labelKey, label, source, time }) => {
      return { id, ...content, labels: { [labelKey]: label }, source, time };
    });
    try {
      const answer = await call("labels", { body });
      const receipts = new Map(labels.map(({ key }, index) => [key, answer.labels[index]]));
      this.#change(labels, ({ key }) => ({ receipt: receipts.get(key), content: null, delay: null }));
    } catch (error) {
      if (!REFUSALS.includes(error.cause)) throw error;
      if (labels.length === 1) {
        return this.#change(labels, () => ({ failure: error.message, content: null, start: "" }));
      }
      for (const label of labels) await this.#send([label]); // one bad label refuses the whole list
    }
  }

  async #takeBack(labels) {
    if (!labels.length) return;
    await call("labels/undo", { body: labels.map((label) => label.receipt) }).catch((error) => {
      if (error.cause !== 404) throw error; // or else they are gone already
    });
    this.#change(labels, () => ({ undo: false, delay: null, start: "", fate: { state: "undone" } }));
  }
}
