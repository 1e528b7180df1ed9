// Numbers and long text, for reading.

const MOST_CHARACTERS = 20000;
const figures = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const rounded = (value) => figures.format(value);
export const count = (value) => value.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const shapeText = (shape) => `[${shape.join(", ")}]`;
export const duration = (ms) => (ms < 1000 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`);

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(size || 1) / 3));
  return `${rounded(size / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** Laying out megabytes of text would freeze the page. */
export const clipped = (text) =>
  text.length <= MOST_CHARACTERS
    ? text
    : `${text.slice(0, MOST_CHARACTERS)}\n… and ${count(text.length - MOST_CHARACTERS)} more characters, which Copy and Download include`;
