// The part of the form for one input tensor.

import { sizeOf } from "./call.js";
import { checkbox, html, tag } from "./dom.js";
import { parse } from "./exact-json.js";
import { count, shapeText } from "./format.js";
import { filePicker } from "./file-picker.js";

const MOST_VALUES = 1 << 23;
const MOST_VALUES_SPELLED = 32;

function firstText({ datatype, shape, data }) {
  const size = sizeOf(shape);
  const values = data.length === 1 && size <= MOST_VALUES_SPELLED ? Array(size).fill(data[0]) : data;
  if (datatype !== "BYTES") return values.join(", ");
  return size === 1 ? values[0] : values.map((each) => each.replaceAll("\n", " ")).join("\n");
}

export function inputField(sample, spec, takesFiles) {
  const { name, datatype } = sample;
  const isBytes = datatype === "BYTES";
  const fault = (text) => new Error(`input ${JSON.stringify(name)}: ${text}`);
  const title = html("strong", { class: "mono" }, name);
  const [included, includedLabel] = checkbox(title, sample.included);
  const shapeBox = html("input", { value: shapeText(sample.shape), "aria-label": `Shape of ${name}` });
  const shapeLabel = html("label", { class: "check shape muted" }, "shape", shapeBox);
  const text = firstText(sample);
  const valuesBox = html("textarea", {
    rows: isBytes || text.length > 60 ? 2 : 1, spellcheck: "false", "aria-label": `Values of ${name}`, oninput: followValues,
  }, text);
  const picker = takesFiles && isBytes ? filePicker("Upload files", `Files for ${name}`, { multiple: true }) : null;
  const hint = html("span", { class: "muted" });

  function readShape() {
    const sizes = shapeBox.value.split(/[\s,x[\]()]+/).filter(Boolean);
    if (!sizes.every((size) => /^\d+$/.test(size))) throw fault("write the shape as sizes, like [1, 4]");
    if (sizeOf(sizes) > MOST_VALUES) throw fault(`the console sends at most ${count(MOST_VALUES)} values`);
    return sizes.map(Number);
  }

  function readValues(shape) {
    if (isBytes) return sizeOf(shape) === 1 ? [valuesBox.value] : valuesBox.value.replace(/\n$/, "").split("\n");
    try {
      return parse(`[${valuesBox.value}]`).flat(Infinity);
    } catch {
      throw fault(`write ${datatype === "BOOL" ? "true or false" : "numbers"}, with commas between them`);
    }
  }

  /** The only shape that the spec allows for this many values, if there is just one. */
  function shapeFor(size) {
    if (spec?.shape.filter((each) => each < 0).length !== 1) return null;
    const free = size / -sizeOf(spec.shape);
    return Number.isInteger(free) ? spec.shape.map((each) => (each < 0 ? free : each)) : null;
  }

  function followValues() {
    if (isBytes) return;
    try {
      const shape = shapeFor(readValues().length);
      if (shape) shapeBox.value = shapeText(shape);
    } catch {
      // Half-typed values are reported when they are sent.
    }
  }

  function read() {
    const files = picker?.files() ?? [];
    valuesBox.hidden = shapeLabel.hidden = !included.checked || files.length > 0;
    if (picker) picker.element.hidden = !included.checked;
    hint.textContent = "";
    if (!included.checked) return null;
    if (files.length) {
      const shape = shapeFor(files.length) ?? sample.shape.map((_, axis) => (axis ? 1 : files.length));
      return { name, datatype, shape, files };
    }
    const shape = readShape();
    const [size, data] = [sizeOf(shape), readValues(shape)];
    if (data.length === 1 && size > 1) hint.textContent = `One value fills all ${count(size)} places.`;
    else if (data.length !== size) throw fault(`shape ${shapeText(shape)} needs ${count(size)} values, got ${count(data.length)}`);
    else if (isBytes && size > 1) hint.textContent = "A line for each element.";
    return { name, datatype, shape, data };
  }

  const canOmit = !spec || spec.optional || !sample.included;
  const element = html("div", { class: "field" },
    html("div", { class: "row" }, canOmit ? includedLabel : title, tag(datatype), shapeLabel),
    valuesBox, html("div", { class: "row" }, picker?.element, hint));
  return { element, read };
}
