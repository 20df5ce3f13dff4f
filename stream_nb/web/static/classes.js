// Which classes a card offers, and under which keys.

const DIGITS = [..."123456789"];
const LIKELIEST_KEYS = [..."asdf"];

const classKey = (name) => name.trim().toLowerCase();
export const sameClass = (one, other) => classKey(one) === classKey(other);
export const distinct = (names) => [...new Map(names.map((name) => [classKey(name), name])).values()];

/** The classes that have a digit, in its order. The browser keeps the list and only adds to it. */
function numbered(storageKey, classes) {
  const stored = JSON.parse(localStorage[storageKey] ?? "[]");
  if (classes.length > DIGITS.length) return stored;
  const grown = distinct([...stored, ...classes.toSorted((a, b) => a.localeCompare(b))]).slice(0, DIGITS.length);
  localStorage[storageKey] = JSON.stringify(grown);
  return grown;
}

/** Returns `{key, name}` pairs. A digit always means one class; letters go to the likeliest of the others. */
export function choices(storageKey, classes, probabilities) {
  const listed = (names, name) => names.some((other) => sameClass(name, other));
  const fixed = numbered(storageKey, classes);
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  const others = distinct([...ranked.map(([name]) => name), ...classes]).filter((name) => !listed(fixed, name));
  return [
    ...fixed.map((name, index) => ({ key: DIGITS[index], name })).filter(({ name }) => listed(classes, name)),
    ...others
      .filter((name) => listed(classes, name))
      .slice(0, LIKELIEST_KEYS.length)
      .map((name, index) => ({ key: LIKELIEST_KEYS[index], name })),
  ];
}
