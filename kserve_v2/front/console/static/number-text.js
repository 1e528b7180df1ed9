// Reads numbers as people type or paste them: in brackets, or with a row on each line.
// A cell is {text, line, place}, and a row is a list of cells or of rows.

import { verbatim } from "./exact-json.js";
import { plural } from "./format.js";

const NUMBER = /^([+-]?)(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/;
const THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;
const FLOAT_WORDS = new Map([
  ...["", "nan", "null", "none", "na", "n/a", "#n/a"].map((word) => [word, "NaN"]),
  ...["inf", "infinity"].flatMap((word) => [[word, "Infinity"], [`-${word}`, "-Infinity"]]),
]);
const FLAGS = new Map([["true", true], ["1", true], ["false", false], ["0", false]]);
const TOO_LARGE = { FP16: 65520, BF16: 3.3961e38, FP32: 3.4028235677973366e38, FP64: Infinity };
const DEEPEST = 32;

const fault = ({ line, place }, text) => new Error(`line ${line}, value ${place}: ${text}`);

/** Tabs and semicolons come from spreadsheets, where a comma may be a decimal mark. */
function textsOf(line, fromSheet) {
  if (fromSheet) return line.replace(/; *$/, "").split(/[\t;]/).map((text) => text.trim());
  return line.trim().replace(/,$/, "").trim().split(/\s*,\s*|\s+/);
}

function byLines(text) {
  const fromSheet = /\S\t|;/.test(text) && !/,\s/.test(text);
  const rows = text.split("\n").flatMap((line, at) =>
    /^[\s,;]*$/.test(line) ? [] : [textsOf(line, fromSheet).map((each, place) => ({ text: each, line: at + 1, place: place + 1, fromSheet }))]);
  const isName = ({ text: name }) => /^\p{L}/u.test(name) && !FLOAT_WORDS.has(name.toLowerCase()) && !FLAGS.has(name.toLowerCase());
  const header = rows.length > 1 && rows[0].some(isName) && rows[0].every((cell) => !NUMBER.test(cell.text)) && rows.shift();
  return { rows: rows.length === 1 ? rows[0] : rows, headerLine: header && header[0].line };
}

function byBrackets(text) {
  const open = [[]];
  let [line, place, last] = [1, 0, "["];
  for (const [token] of text.matchAll(/[[\](),;\n]|[^[\](),;\s]+/g)) {
    if (token === "\n") {
      [line, place] = [line + 1, 0];
      continue;
    }
    if ("[(".includes(token)) {
      if (open.length > DEEPEST) throw new Error(`line ${line}: the brackets are more than ${DEEPEST} deep`);
      open.push([]);
      open.at(-2).push(open.at(-1));
    } else if ("])".includes(token)) {
      if (open.length === 1) throw new Error(`line ${line}: this ${token} closes nothing`);
      open.pop();
    } else if (!",;".includes(token)) open.at(-1).push({ text: token, line, place: ++place });
    else if ("[(,;".includes(last)) open.at(-1).push({ text: "", line, place: ++place });
    last = token;
  }
  if (open.length > 1) throw new Error(`line ${line}: a closing bracket is missing`);
  const [rows] = open;
  return { rows: rows.length === 1 && Array.isArray(rows[0]) ? rows[0] : rows };
}

/** The sizes of the rows, which must be alike. `width` is that of a row, if the model fixes it. */
function sizesOf(rows, width) {
  const sizes = [rows.length];
  for (let level = rows; level.some(Array.isArray); level = level.flat()) {
    const bare = level.find((each) => !Array.isArray(each));
    if (bare) throw fault(bare, "it stands outside the brackets of its row");
    const size = level[0].length;
    if (level.some((row) => row.length !== size)) {
      const wanted = width > 0 && !Array.isArray(level[0][0]) && width;
      const odd = level.findIndex((row) => row.length !== (wanted || size));
      const isOwnLine = level[odd][0]?.line > odd + 1;
      const has = plural(level[odd].length, Array.isArray(level[odd][0]) ? "row" : "value");
      throw new Error(`row ${odd + 1}${isOwnLine ? ` (line ${level[odd][0].line})` : ""} has ${has}, but ${wanted ? `a row takes ${wanted}` : `row 1 has ${size}`}`);
    }
    sizes.push(size);
  }
  return sizes;
}

function wholeNumber(cell, text, datatype) {
  const bits = BigInt(datatype.match(/\d+/)[0]);
  const low = datatype.startsWith("U") ? 0n : -(2n ** (bits - 1n));
  const high = low + 2n ** bits - 1n;
  const exact = /^-?\d+(?=(?:\.0*)?$)/.exec(text)?.[0] ?? (/e/.test(text) && Number.isSafeInteger(Number(text)) && Number(text));
  if (exact !== false && BigInt(exact) >= low && BigInt(exact) <= high) return verbatim(String(BigInt(exact)));
  throw fault(cell, `${datatype} takes whole numbers from ${low} to ${high}, not ${cell.text}`);
}

function valueOf(cell, datatype) {
  const isFloat = datatype in TOO_LARGE;
  const text = cell.text.toLowerCase().replace("−", "-");
  if (!text && !(isFloat && cell.fromSheet)) throw fault(cell, `it is empty${isFloat ? "; write NaN for a missing value" : ""}`);
  if (datatype === "BOOL") {
    if (FLAGS.has(text)) return FLAGS.get(text);
    throw fault(cell, `write true or false, not ${JSON.stringify(cell.text)}`);
  }
  if (text === "true" || text === "false") return FLAGS.get(text); // A table's flags are declared as numbers.
  if (isFloat && FLOAT_WORDS.has(text)) return verbatim(FLOAT_WORDS.get(text));
  if (THOUSANDS.test(text)) throw fault(cell, `${text} may be ${text.replace(",", ".")} or ${text.replace(",", "")}; write one of those`);
  const [found, sign, whole, fraction, exponent = ""] = NUMBER.exec(text.replace(",", ".")) ?? [];
  if (!found) throw fault(cell, `${JSON.stringify(cell.text.slice(0, 40))} is not a number`);
  const json = `${sign === "-" ? "-" : ""}${whole || 0}${fraction === undefined ? "" : `.${fraction || 0}`}${exponent}`;
  if (!isFloat) return wholeNumber(cell, json, datatype);
  if (Math.abs(json) >= TOO_LARGE[datatype]) throw fault(cell, `${datatype} cannot hold ${cell.text}`);
  return verbatim(json);
}

/** Gives the flat values, their nesting, and the number of the line that was taken as a header. */
export function readNumbers(text, datatype, width) {
  const { rows, headerLine } = /^\s*[[(]/.test(text) ? byBrackets(text) : byLines(text);
  const data = rows.flat(Infinity).map((cell) => valueOf(cell, datatype));
  return { data, nesting: sizesOf(rows, width), headerLine };
}
