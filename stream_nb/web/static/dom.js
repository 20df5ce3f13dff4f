// Building the page. Strings only ever become text nodes, so a document cannot become markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "vars") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** `html("p.note", {title: "…"}, child, [more])`. Children that are null, false or empty are left out. */
export function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || undefined, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const drawnFrom = new WeakMap();

/** Redraws only when the data has changed, which keeps a selection, a tooltip or a scroll position. */
export function draw(node, data, render) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(node) === signature) return;
  drawnFrom.set(node, signature);
  node.replaceChildren();
  fill(node, {}, [render(data)]);
}

/** Shows `text` in place of whatever was drawn. */
export const clear = (node, text = "") => draw(node, { cleared: text }, () => text && empty(text));

export function table(headings, rows) {
  const line = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, cell)),
    );
  return html(
    "table.rows",
    {},
    line("th", headings),
    rows.map((cells) => line("td", cells)),
  );
}

export const empty = (...children) => html("p.empty", {}, children);
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  return share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
}

export function clock(timestamp) {
  const moment = new Date(timestamp);
  const today = moment.toDateString() === new Date().toDateString();
  return html("time", { title: moment.toString() }, today ? moment.toLocaleTimeString() : moment.toLocaleString());
}
