// The box to try a text.

import { Card } from "./card.js";
import { call } from "./client.js";
import { byId } from "./dom.js";

const TYPING_PAUSE = 200; // ms

export class Trial {
  cards = [];
  #box = byId("try-text");
  #labeling;
  #model;
  #shownText;

  constructor(labeling, onTyped) {
    this.#labeling = labeling;
    let pause;
    this.#box.oninput = () => {
      byId("tried").inert = true; // its buttons would still label the text as it was
      clearTimeout(pause);
      pause = setTimeout(onTyped, TYPING_PAUSE);
    };
  }

  open(model) {
    if (model.name !== this.#model?.name || model.label_key !== this.#model.label_key) this.#show([]);
    this.#model = model;
  }

  async refresh(signal) {
    const [text, model] = [this.#box.value, this.#model];
    const item = text.trim() && (await call("explain", { query: { model: model.name }, body: { text }, signal }));
    if (text !== this.#box.value || model.label_key !== this.#model.label_key) return;
    if (this.cards.length && text === this.#shownText) this.cards[0].setContent(...Card.content(item));
    else this.#show(item ? [Card.of(this.#labeling, model, item, text)] : []);
    [this.#shownText, byId("tried").inert] = [text, false];
  }

  #show(cards) {
    this.cards = cards;
    byId("tried").replaceChildren(...cards.map((card) => card.node));
  }
}
