// The list of latest predictions, and the box to try a text.

import { Card } from "./card.js";
import { call } from "./client.js";
import { byId, empty, html } from "./dom.js";

const TYPING_PAUSE = 200; // ms

/** Runs `work`, and gives null if it was started again meanwhile. */
function latestOnly(work) {
  let started = 0;
  return async (...values) => {
    const own = ++started;
    const result = await work(...values);
    return own === started ? result : null;
  };
}

export class Feed {
  #node = byId("feed");
  #cards = new Map();
  #action = "";
  #shownFor = "";
  #items = [];
  #labeling;
  #fetch = latestOnly((model, action) => call("predictions", { model, action, limit: 40 }));

  constructor(labeling, onFilter) {
    this.#labeling = labeling;
    byId("show-new").onclick = () => {
      this.#arrange();
      this.#nodes()[0]?.scrollIntoView({ block: "nearest" });
    };
    for (const button of byId("actions").children) {
      button.onclick = () => {
        for (const other of byId("actions").children) other.ariaPressed = other === button;
        this.#action = button.value;
        onFilter();
      };
    }
  }

  async refresh(model, settings) {
    byId("actions").hidden = !settings.policy;
    const action = settings.policy ? this.#action : "";
    const answer = await this.#fetch(model, action);
    if (!answer) return;
    const keyed = answer.predictions.map((item) => [JSON.stringify([model, item.prediction.id, item.timestamp]), item]);
    this.#items = [...new Map(keyed)];
    for (const [key, item] of this.#items) this.#cards.get(key)?.show(item);
    // Nothing moves while the person aims at a card, or a label could land on the wrong one.
    const pointedAt = matchMedia("(hover: hover)").matches && this.#node.matches(":hover");
    const aimedAt = document.hasFocus() && (pointedAt || this.#node.querySelector(":focus-visible"));
    const inUse = aimedAt || this.#node.getBoundingClientRect().top < 0;
    const shownFor = `${model} ${action}`;
    if (!inUse || !this.#cards.size || this.#shownFor !== shownFor) this.#arrange(action);
    this.#shownFor = shownFor;
    const waiting = this.#items.filter(([key]) => !this.#cards.has(key)).length;
    byId("show-new").hidden = !waiting;
    byId("show-new").textContent = `Show ${waiting} new`;
  }

  #arrange(action) {
    const before = [...this.#cards.keys()].join();
    this.#cards = new Map(this.#items.map(([key]) => [key, this.#cards.get(key) ?? new Card(this.#labeling)]));
    for (const [key, item] of this.#items) this.#cards.get(key).show(item);
    byId("show-new").hidden = true;
    if (this.#cards.size) {
      if (before !== [...this.#cards.keys()].join()) this.#node.replaceChildren(...this.#nodes());
    } else if (action) {
      this.#node.replaceChildren(empty(`None of the latest predictions is marked ${action}.`));
    } else {
      const command = html("code", {}, "stream-nb send FILE --unlabeled");
      this.#node.replaceChildren(empty("No predictions yet. Try a text, or send documents:", command));
    }
  }

  redraw() {
    for (const card of this.#cards.values()) card.show();
  }

  #nodes() {
    return [...this.#cards.values()].map((card) => card.node);
  }

  move(step) {
    const nodes = this.#nodes();
    const at = nodes.findIndex((node) => node.contains(document.activeElement));
    nodes[at < 0 ? 0 : at + step]?.focus();
  }
}

export class Trial {
  #box = byId("try-text");
  #card;
  #fetch = latestOnly(async (model, text) => text.trim() && call("explain", { model }, { text }));

  constructor(labeling, onTyped) {
    this.#card = new Card(labeling);
    this.#card.node.hidden = true;
    byId("tried").append(this.#card.node);
    let pause;
    this.#box.oninput = () => {
      this.#card.node.inert = true; // its buttons would still label the text as it was
      clearTimeout(pause);
      pause = setTimeout(onTyped, TYPING_PAUSE);
    };
  }

  async refresh(model) {
    const text = this.#box.value;
    const item = await this.#fetch(model, text);
    if (item === null || text !== this.#box.value) return;
    Object.assign(this.#card.node, { hidden: !item, inert: false });
    if (item) this.#card.show(item, text);
  }

  redraw() {
    if (this.#card.item) this.#card.show();
  }
}
