// Edits a tensor of numbers or booleans. Its shape follows what is typed.

import { html, notify, valuesBox } from "./dom.js";
import { count, plural, shapeText } from "./format.js";
import { readNumbers } from "./number-text.js";
import { fills, fits, nested, shapeFor, sizeOf } from "./shapes.js";

const MOST_VALUES = 1 << 23;
const MOST_VALUES_SPELLED = 32;

/** A row on each line. */
function firstText({ shape, data }) {
  const size = sizeOf(shape);
  const values = data.length === 1 && size <= MOST_VALUES_SPELLED ? Array(size).fill(data[0]) : data;
  if (shape.length < 2 || values.length < 2) return values.join(", ");
  const width = Math.max(...values.map((text) => text.length));
  const padded = values.length > shape.at(-1) ? values.map((text) => text.padStart(width)) : values;
  return nested(padded, [size / shape.at(-1), shape.at(-1)]).map((row) => row.join(", ")).join("\n");
}

function readShape(text) {
  const sizes = text.split(/[\s,x[\]()]+/).filter(Boolean);
  return sizes.every((size) => /^\d+$/.test(size)) ? sizes.map(Number) : null;
}

function misfit(nesting, shape, spec) {
  if (spec?.join() === "1") return `write one value, not ${count(sizeOf(nesting))}`;
  const width = spec?.at(-1) > 0 ? spec.at(-1) : shape.at(-1);
  if (nesting.length > 1 && shape.length < 2) return `row 1 has ${plural(nesting.at(-1), "value")}, but this input is one list`;
  if (nesting.length > 1 && nesting.at(-1) !== width) return `row 1 has ${plural(nesting.at(-1), "value")}, but a row takes ${count(width)}`;
  if (sizeOf(nesting) === sizeOf(shape)) return `the values are grouped as ${shapeText(nesting)}, but the shape is ${shapeText(shape)}`;
  return `shape ${shapeText(shape)} needs ${plural(sizeOf(shape), "value")}, got ${count(sizeOf(nesting))}`;
}

export function numberEditor({ name, datatype, shape: declared, sample, schema, untyped }, { keep, isColumn }) {
  const kind = schema["x-kind"];
  const spec = kind && untyped && declared.join() === "-1" ? null : declared; // An array whose hint gives no shape.
  const isPlain = kind ? kind !== "array" : isColumn || spec?.join() === "1"; // Its shape needs no thought.
  const shapeBox = keep("shape", html("input", { value: shapeText(sample.shape), "aria-label": `Shape of ${name}` }));
  const box = keep("values", valuesBox(name, firstText(sample), { wrap: sample.data.length > sample.shape.at(-1) && "off" }));
  const readValues = () => readNumbers(box.value, datatype, spec?.at(-1));
  let wasOneValue = !/[\s,;]/.test(box.value.trim());

  box.addEventListener("input", () => {
    try {
      const { data, nesting } = readValues();
      if (!isPlain && (!data.length || (data.length === 1 && wasOneValue))) return; // It goes on filling the shape.
      wasOneValue = data.length === 1;
      const current = readShape(shapeBox.value);
      const shape = spec ? shapeFor(nesting, spec, current) : nesting;
      if (!shape || shapeText(shape) === shapeBox.value) return;
      shapeBox.value = shapeText(shape);
      notify(shapeBox);
    } catch {
      // `read` reports it.
    }
  });

  function read() {
    const { data, nesting, headerLine } = readValues();
    const shape = readShape(shapeBox.value);
    if (!shape) throw new Error("write the shape as sizes, like [1, 4]");
    if (sizeOf(shape) > MOST_VALUES) throw new Error(`the console sends at most ${count(MOST_VALUES)} values`);
    const hints = [headerLine && `Line ${headerLine} is taken as a header.`, /\n[^\S\n]*\n/.test(box.value.trim()) && "Empty lines are left out."];
    if (data.length === 1 && nesting.length === 1 && sizeOf(shape) > 1) hints.push(`One value fills all ${count(sizeOf(shape))} places.`);
    else if (!fills(nesting, shape)) throw new Error(misfit(nesting, shape, spec));
    return { shape, data, isOdd: Boolean(spec) && !fits(shape, spec), hint: hints.filter(Boolean).join(" ") };
  }

  return { read, parts: box, extra: isPlain ? null : html("label", { class: "check shape muted" }, "shape", shapeBox) };
}
