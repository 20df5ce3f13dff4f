// Where the person is: the page, model, view and order, all kept in the URL.

const PAGES = ["review", "labels", "quality", "dead"];
const listeners = [];
let leaving = new AbortController();

export const place = {
  get page() {
    return PAGES.includes(location.hash.slice(1)) ? location.hash.slice(1) : PAGES[0];
  },
  /** Aborted when the person goes elsewhere, so that no late answer is shown under another name. */
  get signal() {
    return leaving.signal;
  },
  get: (name) => new URLSearchParams(location.search).get(name),
  onMove: (listener) => listeners.push(listener),

  go(name, value) {
    const url = new URL(location);
    url.searchParams.set(name, value);
    history.pushState(null, "", url);
    this.moved();
  },

  moved() {
    leaving.abort();
    leaving = new AbortController();
    listeners.forEach((listener) => listener());
  },
};

addEventListener("popstate", () => place.moved());
