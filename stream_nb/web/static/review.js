// The work list. Cards come, go and change places only when the person asks.

import { Card } from "./card.js";
import { openAtMarks } from "./card_content.js";
import { call } from "./client.js";
import { byId, clear, clock, counted, draw, html, number } from "./dom.js";
import { say } from "./notices.js";
import { place } from "./place.js";

const SEARCH_PAUSE = 1000; // ms between requests, while the server is still searching
const DONE = ["saving", "pending", "counts", "overruled"];

const keyOf = (id, fingerprint) => JSON.stringify([id, fingerprint]);
const optionOf = (select, name) => [...select.options].find(({ value }) => value === place.get(name))?.value;

export class WorkList {
  cards = [];
  #labeling;
  #model;
  #query;
  #firstPage; // as last fetched, which the cards may not show yet
  #next;

  constructor(labeling) {
    this.#labeling = labeling;
    byId("show-new").onclick = () => this.renew();
    byId("more").onclick = () => this.#loadMore();
    for (const name of ["view", "order"]) {
      byId(name).onchange = () => {
        byId(name).blur(); // or the next key would choose another option
        place.go(name, byId(name).value);
      };
    }
  }

  /** Empties the list at once if it was of another model, view or order. */
  open(model) {
    const view = optionOf(byId("view"), "view") ?? (model.has_policy ? "work" : "all");
    const query = { model: model.name, view, order: optionOf(byId("order"), "order") ?? "newest" };
    if (JSON.stringify([query, model.label_key]) === JSON.stringify([this.#query, this.#model?.label_key])) return;
    [this.#model, this.#query, this.#firstPage, this.#next, this.cards] = [model, query, null, null, []];
    [byId("view").value, byId("order").value] = [query.view, query.order];
    byId("feed").replaceChildren();
    this.#describe();
  }

  async refresh(signal) {
    const query = this.#query;
    const page = await call("work", { query, signal }).catch((error) => {
      if (!this.cards.length && !signal.aborted) clear(byId("feed-note"), `Cannot be listed: ${error.message}`);
      throw error;
    });
    if (query !== this.#query) return;
    this.#firstPage = page;
    if (this.cards.length) this.#describe();
    else this.#replace();
    return page.searching ? SEARCH_PAUSE : undefined;
  }

  /** Drops what is done, and shows what is new. */
  renew() {
    if (!this.#firstPage) return;
    this.#replace();
    if (byId("feed").getBoundingClientRect().top < 0) byId("feed").parentNode.scrollIntoView();
    this.cards[0]?.node.focus({ preventScroll: true });
  }

  async move(step) {
    const at = this.cards.findIndex(({ node }) => node.contains(document.activeElement));
    if (at >= 0 && at + step === this.cards.length) return this.#loadMore();
    const inView = () => this.cards.find(({ node }) => node.getBoundingClientRect().top >= 0);
    (at < 0 ? inView() : this.cards[at + step])?.node.focus();
  }

  #replace() {
    const known = new Map(
      this.cards.flatMap((card) => card.subjects).map((one) => [keyOf(one.id, one.fingerprint), one]),
    );
    this.cards = [];
    byId("feed").replaceChildren();
    this.#append(this.#firstPage, known);
  }

  async #loadMore() {
    const [query, cursor, { signal }] = [this.#query, this.#next, place];
    if (!cursor || byId("more").disabled) return;
    byId("more").disabled = true;
    try {
      const page = await call("work", { query: { ...query, cursor }, signal });
      if (query === this.#query && cursor === this.#next) this.#append(page);
    } catch (error) {
      if (!signal.aborted) say(error.message, { failed: true });
    }
    byId("more").disabled = false;
  }

  /** `known` has what was learned of some documents after the page was fetched. */
  #append({ items, next }, known = new Map()) {
    for (const item of this.#unseen(items)) {
      const card = Card.of(this.#labeling, this.#model, item);
      for (const subject of card.subjects) {
        const { erased, labeled } = known.get(keyOf(subject.id, subject.fingerprint)) ?? subject;
        Object.assign(subject, { erased, labeled });
      }
      if (card.state.name === "erased" || (this.#query.view === "work" && DONE.includes(card.state.name))) continue;
      this.cards.push(card);
      byId("feed").append(card.node);
      card.redraw();
      openAtMarks(card.node);
    }
    this.#next = next;
    this.#describe();
  }

  #unseen(items) {
    const shown = new Set(this.cards.flatMap((card) => card.subjects).map((one) => keyOf(one.id, one.fingerprint)));
    return items.filter((item) => item.document && !shown.has(keyOf(item.prediction.id, item.fingerprint)));
  }

  #describe() {
    const page = this.#firstPage;
    const unseen = page ? this.#unseen(page.items).length : 0;
    const isWork = this.#query.view === "work";
    const waiting = page && `${number(page.waiting)}${page.older || page.searching ? "+" : ""}`;
    byId("waiting").textContent = page ? `${waiting} ${isWork ? "waiting" : "unlabeled"}` : "…";
    const many = page?.next && unseen === page.items.length ? "+" : "";
    byId("show-new").textContent = unseen ? `Show ${unseen}${many} new` : "Refresh";
    byId("show-new").classList.toggle("primary", unseen > 0);
    byId("more").hidden = !this.#next;
    const note = page && { ...page, items: null, isWork, empty: !this.cards.length };
    draw(byId("feed-note"), note, () => (note ? footnote(note) : html("p.empty", {}, "Loading…")));
  }
}

function footnote({ empty, isWork, searching, older, since, without_text }) {
  const nothing = isWork ? "Nothing waits for review." : "No such predictions yet.";
  return [
    empty && html("p.empty", {}, searching ? "Searching…" : older ? "None among the latest predictions." : nothing),
    since && html("p.note", {}, "Counted and ordered back to ", clock(since), older && "; Show more goes further", "."),
    without_text > 0 &&
      html(
        "p.note",
        {},
        `Left out, as the index of \`late_documents\` lacks the text: ${counted(without_text, "prediction")}.`,
      ),
  ];
}
