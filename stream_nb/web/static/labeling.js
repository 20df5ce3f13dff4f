// Who labels, for which models, and what their clicks become. Cards ask it for their state.

import { stateOf, stateOfLabel } from "./card_state.js";
import { choices, distinct, sameClass } from "./classes.js";
import { call } from "./client.js";
import { byId, counted } from "./dom.js";
import { say } from "./notices.js";
import { isLost, Outbox, stageOf, stands } from "./outbox.js";

const ASKED_AT_ONCE = 4000;
const START_CHARACTERS = 160;

export class Labeling {
  models = new Map(); // by name: {name, label_key, classes, closed, has_policy}
  outbox;
  #setup;
  #clockOffset = 0; // the server's clock orders everybody's labels
  #lastTime = 0;
  #changes = 0;

  /** `onChange(moved)` is called whenever a state may have changed; `moved` if one of the person's labels did. */
  constructor(setup, onChange) {
    this.configure(setup);
    this.outbox = new Outbox(setup.name, (changed) => {
      this.#changes += changed.length;
      this.#announce(changed);
      onChange(changed.length > 0);
    });
    const name = byId("name");
    name.value = localStorage.name ?? "";
    name.oninput = () => {
      localStorage.name = name.value;
      name.ariaInvalid = null;
    };
    name.onkeydown = (event) => event.key === "Enter" && name.blur();
    byId("undo").onclick = () => this.undoLast();
  }

  configure(setup) {
    this.#setup = setup;
    this.#clockOffset = setup.now - Date.now();
    this.models = new Map(Object.entries(setup.models).map(([name, model]) => [name, { name, ...model }]));
  }

  /** The person's name, in the console's group if that is ranked and the name itself is not. */
  get source() {
    const name = byId("name").value.trim();
    return !name || this.#setup.ranked_sources.includes(name) ? name : this.#setup.source_prefix + name;
  }

  classes(model) {
    const { classes, closed } = this.models.get(model.name) ?? model;
    const own = this.outbox.labels.filter(
      (label) => label.labelKey === model.label_key && stands(label) && !isLost(label),
    );
    return closed ? classes : distinct([...own.map(({ label }) => label), ...classes]);
  }

  choices(model, probabilities) {
    return choices(`keys ${this.#setup.name} ${model.label_key}`, this.classes(model), probabilities);
  }

  #ownLabels(model, { id, fingerprint }) {
    return this.outbox.labels.filter((own) => {
      return own.id === id && own.labelKey === model.label_key && own.fingerprint === fingerprint;
    });
  }

  stateOf(model, subject) {
    const own = this.#ownLabels(model, subject).filter(({ source }) => source === this.source);
    const last = own.findLast((label) => stageOf(label) !== "undone") ?? own.at(-1);
    const state = stateOf(subject, last);
    const isOwn = state.name === "counts" && subject.labeled.source === this.source;
    return { ...state, undoable: !subject.erased && (isOwn || Boolean(last && stands(last))) };
  }

  /** Labels the subjects that do not have this class already. Returns false if the person has no name yet. */
  label(model, subjects, label) {
    if (!this.source) {
      // The box is not focused, or the keys that follow would be typed into it.
      byId("name").ariaInvalid = true;
      say("Nothing was labeled. Enter your name at the top first: it is the source of your labels.", { failed: true });
      return false;
    }
    const isNews = (subject) => {
      const { name, chosen, undoable } = this.stateOf(model, subject);
      return name !== "erased" && !(undoable && name !== "overruled" && chosen && sameClass(chosen, label));
    };
    this.#add(model, subjects.filter(isNews), ({ content }) => ({ label, content }));
    return true;
  }

  #add(model, subjects, fields) {
    const time = (this.#lastTime = Math.max(this.#lastTime + 1, Date.now() + this.#clockOffset));
    const shared = { model: model.name, labelKey: model.label_key, source: this.source, time };
    const labels = subjects.map((subject) => {
      const { id, fingerprint, start } = subject;
      return { ...shared, id, fingerprint, start: start?.slice(0, START_CHARACTERS), ...fields(subject) };
    });
    try {
      this.outbox.add(labels);
    } catch (error) {
      say(`Not saved, as the browser cannot store it: ${error.message}`, { failed: true });
    }
  }

  /** Takes back the person's last label on each subject, even one that was sent from another browser. */
  undo(model, subjects) {
    const last = (subject) =>
      this.#ownLabels(model, subject).findLast((own) => own.source === this.source && stands(own));
    const foreign = subjects.filter((subject) => !last(subject) && this.stateOf(model, subject).undoable);
    this.outbox.undo(subjects.map(last).filter(Boolean));
    this.#add(model, foreign, ({ id, labeled: { label, source, timestamp } }) => {
      return { label, receipt: { id, source, timestamp }, undo: true };
    });
  }

  undoLast() {
    const own = this.outbox.labels.filter((label) => label.source === this.source && stands(label));
    if (!own.length) return say("There is nothing to undo.");
    this.outbox.undo(own.filter(({ time }) => time === own.at(-1).time));
  }

  /** Brings these cards and the person's labels up to date with the server, in one step so that they agree. */
  async follow(cards, signal) {
    const changes = this.#changes;
    const recordFates = await this.outbox.askFates(this.models, signal);
    const standings = new Map();
    for (const [model, own] of Map.groupBy(cards, (card) => card.model.name)) {
      for (const left = own.flatMap((card) => card.subjects); left.length; ) {
        const subjects = left.splice(0, ASKED_AT_ONCE);
        const body = subjects.map(({ id, scored, author }) => ({ id, scored, author }));
        const answers = await call("decisions", { query: { model }, body, signal });
        subjects.forEach((subject, index) => standings.set(subject, answers[index]));
      }
    }
    const overtaken = changes !== this.#changes; // an undo may have been confirmed since these answers were made
    for (const [subject, standing] of standings) {
      if (!overtaken || standing.erased || standing.labeled?.source !== this.source) Object.assign(subject, standing);
    }
    recordFates();
  }

  #announce(changed) {
    const states = changed.filter(({ source }) => source === this.source).map((label) => [label, stateOfLabel(label)]);
    const [label, state] = states.findLast(([label]) => isLost(label)) ?? states.at(-1) ?? [];
    if (!label || state.name === "erased") return;
    const alike = states.filter(([other, { name }]) => other.time === label.time && name === state.name);
    const subject = alike.length > 1 ? counted(alike.length, "document") : label.id;
    const isLast = label.time === this.outbox.labels.findLast(stands)?.time; // Undo must mean the label named
    say(`${state.words} (${label.model}, ${subject})`, { failed: isLost(label), undoable: isLast && !isLost(label) });
  }
}
