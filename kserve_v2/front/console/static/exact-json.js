// JSON that keeps what JSON.parse would round or refuse: long integers, NaN and Infinity.

const LITERAL = "\0literal";
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN|-?\d[\d.eE+-]*/g;
const FRAGILE = /^(?:-?[1-9]\d{15,}|-?Infinity|NaN)$/;

/** A value that is written as exactly this text. */
export const verbatim = (text) => ({ [LITERAL]: text });
export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value) && !(LITERAL in value);

const keep = (token) => (FRAGILE.test(token) ? JSON.stringify(verbatim(token)) : token);

export const parse = (text) => JSON.parse(text.replace(TOKEN, keep));

/** `spell` may rewrite each value that is not a list or an object. */
export function stringify(value, spell = (text) => text) {
  if (value === null || typeof value !== "object") return spell(JSON.stringify(value));
  if (Array.isArray(value)) return `[${value.map((each) => stringify(each, spell)).join(", ")}]`;
  if (LITERAL in value) return spell(value[LITERAL]);
  const pairs = Object.entries(value).map(([key, each]) => `${JSON.stringify(key)}: ${stringify(each, spell)}`);
  return `{${pairs.join(", ")}}`;
}
