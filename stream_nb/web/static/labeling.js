// Sending the person's labels, and undoing them.

import { call } from "./client.js";
import { byId, draw, html } from "./dom.js";

const ALL_SHOWN_UP_TO = 6; // classes; past that, only a document's likeliest get a button
const LIKELIEST_SHOWN = 4;
const TRUSTED_FOR = 5000; // ms that our own label is shown while the workers learn it

const classKey = (name) => name.trim().toLowerCase();
export const sameClass = (one, other) => classKey(one) === classKey(other);

export class Labeling {
  #model = {};
  #learned = [];
  #sent = []; // oldest first
  #expected = new Map(); // by entry and id
  #queue = Promise.resolve(); // an undo must not overtake its label
  #onChange;
  #hiding;

  constructor(onChange) {
    this.#onChange = onChange;
    byId("name").value = localStorage.name ?? "";
    byId("name").oninput = (event) => (localStorage.name = event.target.value);
    byId("undo").onclick = () => this.undo();
  }

  setModel(name, settings, learned) {
    this.#model = { entry: settings.learns ?? name, allowed: settings.classes };
    this.#learned = learned;
    draw(byId("classes"), this.#classes(), (names) => names.map((value) => html("option", { value })));
  }

  #classes() {
    const { entry, allowed = [] } = this.#model;
    const own = this.#sent.filter((sent) => sent.entry === entry).map((sent) => sent.label);
    const names = allowed.length ? allowed : [...own, ...this.#learned];
    return [...new Map(names.map((name) => [classKey(name), name])).values()].sort((a, b) => a.localeCompare(b));
  }

  /** While they all fit they keep their order, so that a key always means the same class. */
  choices(prediction) {
    const classes = this.#classes();
    if (classes.length <= ALL_SHOWN_UP_TO) return classes;
    const likeliest = Object.entries(prediction.probabilities).sort((a, b) => b[1] - a[1]);
    return (likeliest.length ? likeliest.map(([name]) => name) : classes).slice(0, LIKELIEST_SHOWN);
  }

  decision(item) {
    const expected = this.#expected.get(JSON.stringify([this.#model.entry, item.prediction.id]));
    return expected && Date.now() < expected.until ? expected.decision : item.labeled;
  }

  /** `message` has the id, and the document unless the workers are to find it. */
  label(item, message, label) {
    const { entry } = this.#model;
    const source = byId("name").value.trim();
    if (!source) {
      byId("name").focus();
      this.#say("Enter your name first: it is kept as the source of your labels.", true);
      return false;
    }
    this.#inTurn(async () => {
      const [before, subject] = [this.decision(item), item.document.text?.slice(0, 200) || message.id];
      const answer = await call("labels", {}, { ...message, labels: { [entry]: label }, source });
      this.#sent.push({ entry, label, before, subject, receipt: answer.labels[0] });
      this.#expect(entry, message.id, { label, source });
      this.#say(`Labeled as ${label}: ${subject}`);
    });
    return true;
  }

  undo() {
    this.#inTurn(async () => {
      if (!this.#sent.length) return this.#say("There is nothing to undo.");
      await call("labels/undo", {}, this.#sent.at(-1).receipt).catch((error) => {
        if (error.cause === 404) this.#sent.pop(); // it is gone, and must not stand in the way of earlier ones
        throw error;
      });
      const { entry, label, before, subject, receipt } = this.#sent.pop();
      this.#expect(entry, receipt.id, before);
      this.#say(`Took back ${label}: ${subject}`);
    });
  }

  #inTurn(work) {
    this.#queue = this.#queue.then(work).catch((error) => this.#say(`Not saved: ${error.message}`, true));
  }

  #expect(entry, id, decision) {
    this.#expected.set(JSON.stringify([entry, id]), { decision, until: Date.now() + TRUSTED_FOR });
    this.#onChange();
  }

  #say(text, failed = false) {
    byId("toast-text").textContent = text;
    byId("toast").classList.toggle("failed", failed);
    byId("toast").hidden = false;
    byId("undo").hidden = failed || !this.#sent.length;
    clearTimeout(this.#hiding);
    this.#hiding = setTimeout(() => (byId("toast").hidden = true), 12_000);
  }
}
