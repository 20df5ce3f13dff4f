// A document with the controls that label it. A card belongs to one model, and keeps its size whatever its state.

import { body, confidence, heading } from "./card_content.js";
import { sameClass } from "./classes.js";
import { counted, draw, html } from "./dom.js";

const FEWEST_CHOICES = 2;

export class Card {
  #labeling;
  #probabilities;
  #choices = [];
  #content = html("div.body");
  #buttons = html("span.choices");
  #status = html("div.status");
  #copies = html("ul");
  #together = html("input", { type: "checkbox" });
  #typed = html("input", { list: "classes", "aria-label": "Class", maxlength: 500, autocomplete: "off", size: 13 });

  /** `subjects` are the document and then its near-copies, each with the `content` that its label must carry. */
  constructor(labeling, model, subjects, probabilities, content) {
    Object.assign(this, { model, subjects });
    this.#labeling = labeling;
    this.#probabilities = probabilities;
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.#typed.value.trim() && this.#label(this.#typed.value.trim())) {
        this.#typed.value = "";
        this.node.dispatchEvent(new Event("classtyped", { bubbles: true }));
      }
    };
    const copies = subjects.length > 1 && [
      html("label", {}, this.#together, `Label its ${counted(subjects.length - 1, "near-copy", "near-copies")} too`),
      html("details", {}, html("summary", {}, "See them"), this.#copies),
    ];
    this.node = html(
      "article.card",
      { tabindex: 0, onkeydown: (event) => this.#pressed(event) },
      this.#content,
      copies && html("div.copies", {}, copies),
      html("footer", {}, this.#buttons, html("form", { onsubmit }, this.#typed), this.#status),
    );
    this.setContent(...content);
    this.offerClasses();
  }

  /** A card for an item of /v1/work, or for one of /v1/explain with the `text` that was tried. */
  static of(labeling, model, item, text) {
    const { prediction, current, scored, author, fingerprint, labeled, document, copies } = item;
    const content = scored ? { scored } : { text };
    const subjects = [
      { id: prediction.id, scored, author, fingerprint, labeled, start: document.text, content },
      ...copies.map((copy) => ({ ...copy, content: { scored: copy.scored } })),
    ];
    const { probabilities } = confidence(prediction) ? prediction : (current ?? prediction);
    return new Card(labeling, model, subjects, probabilities, Card.content(item));
  }

  static content = (item) => [heading(item), body(item)];

  get state() {
    return this.#labeling.stateOf(this.model, this.subjects[0]);
  }

  setContent(header, text) {
    const parts = html("div", {}, html("header", {}, header), text);
    if (parts.textContent !== this.#content.textContent) this.#content.replaceChildren(...parts.childNodes);
  }

  /** More buttons can make a card taller, so they are added only when the person asks. */
  offerClasses() {
    this.#choices = this.#labeling.choices(this.model, this.#probabilities);
    this.#typed.placeholder = this.#choices.length ? "other class…" : "class, then Enter";
    this.redraw();
  }

  redraw() {
    if (this.#choices.length < FEWEST_CHOICES) this.#choices = this.#labeling.choices(this.model, this.#probabilities);
    const { name, tone, words, chosen, undoable } = this.state;
    if (name === "erased" && this.node.dataset.state !== name) {
      this.#content.style.minHeight = `${this.#content.getBoundingClientRect().height}px`;
      this.setContent([], html("p.note", {}, "This document has been erased."));
    }
    this.node.dataset.state = name;
    // Buttons are changed in place, since replacing one between a press and its release would lose the click.
    draw(this.#buttons, this.#choices, () => this.#choices.map((choice) => this.#button(choice)));
    for (const button of this.#buttons.children) {
      button.ariaPressed = Boolean(chosen) && sameClass(chosen, button.value);
      button.disabled = name === "erased";
    }
    draw(this.#status, [words, undoable], () => [
      html("bdi.model", { title: "The model that this card labels for" }, this.model.name),
      html("span.decision", { title: words, "data-tone": tone }, words),
      undoable && html("button.link", { onclick: () => this.#labeling.undo(this.model, this.#chosen()) }, "Take back"),
    ]);
    const copies = this.subjects.slice(1).map((copy) => [copy.erased ? "" : copy.start, this.#stateOf(copy)]);
    draw(this.#copies, copies, () =>
      copies.map(([start, { tone, words }]) =>
        html("li", {}, html("bdi", { title: start }, start), html("span.decision", { "data-tone": tone }, words)),
      ),
    );
  }

  #stateOf(subject) {
    return this.#labeling.stateOf(this.model, subject);
  }

  #button({ key, name }) {
    const attributes = { value: name, title: `Label as ${name}`, onclick: () => this.#label(name) };
    return html("button.small", attributes, html("kbd", { "aria-hidden": true }, key), html("bdi", {}, name));
  }

  /** The document and, if asked for, those of its copies that nobody else has labeled meanwhile. */
  #chosen() {
    const [first, ...copies] = this.subjects;
    const isFree = (copy) => this.#stateOf(copy).name !== "counts" || this.#stateOf(copy).undoable;
    return [first, ...(this.#together.checked ? copies.filter(isFree) : [])];
  }

  #label(name) {
    const accepted = this.#labeling.label(this.model, this.#chosen(), name);
    if (accepted) this.node.focus({ preventScroll: true });
    return accepted;
  }

  #pressed(event) {
    if (event.target === this.#typed || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    const choice = this.#choices.find(({ key }) => key === event.key);
    if (choice) this.#label(choice.name);
    else if (event.key === "c") this.#typed.focus();
    else if (event.key === "g") this.#together.checked = !this.#together.checked;
    else return;
    event.preventDefault();
  }
}
