// Numbers and long text, for reading.

const MOST_CHARACTERS = 20000;
const figures = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const rounded = (value) => figures.format(value);
export const count = (value) => value.toLocaleString("en");
export const shapeText = (shape) => `[${shape.join(", ")}]`;
export const duration = (ms) => (ms < 1000 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`);

/** Laying out megabytes of text would freeze the page. */
export const clipped = (text) =>
  text.length <= MOST_CHARACTERS
    ? text
    : `${text.slice(0, MOST_CHARACTERS)}\n… ${count(text.length - MOST_CHARACTERS)} more characters`;
