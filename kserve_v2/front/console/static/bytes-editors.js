// Edits a BYTES input: as text, as files or as JSON.

import { button, checkbox, html, valuesBox } from "./dom.js";
import { parse, stringify } from "./exact-json.js";
import { filePicker, madeFile } from "./file-picker.js";
import { plural, shapeText } from "./format.js";
import { fromBase64 } from "./picture.js";
import { nested, nestingOf, shapeFor, sizeOf } from "./shapes.js";

function shapeOf(nesting, spec, noun) {
  const shape = shapeFor(nesting, spec ?? nesting);
  if (!shape) throw new Error(`${plural(sizeOf(nesting), noun)} cannot fill shape ${shapeText(spec)}`);
  return shape;
}

/** A value on each line; or where rows have several values, a row on each line, with tabs between them. */
function readLines(text, spec) {
  const all = text.replace(/\n+$/, "").split("\n");
  const lines = all.filter((line) => line.trim());
  const rows = spec?.length > 1 && spec.at(-1) !== 1 && text.includes("\t") && lines.map((line) => line.split("\t"));
  const odd = rows ? rows.findIndex((row) => row.length !== rows[0].length) : -1;
  if (odd >= 0) throw new Error(`row ${odd + 1} has ${plural(rows[odd].length, "value")}, but row 1 has ${rows[0].length}`);
  const data = rows ? rows.flat() : lines;
  const shape = shapeOf(rows ? [rows.length, rows[0].length] : [lines.length], spec, "value");
  const facts = `${plural(data.length, "value")}${shape.length > 1 ? `, in shape ${shapeText(shape)}` : ""}.`;
  const blanks = all.length > lines.length ? " Empty lines are left out." : "";
  return { data, shape, hint: `${facts} Each line is a ${rows ? "row" : "value"}.${blanks}` };
}

export function bytesEditor({ name, shape: spec, sample, schema, is_file: isFile }, { keep, draft, takesFiles, isProse }) {
  const takesList = !spec || sizeOf(spec) !== 1 || spec.includes(-1);
  const texts = sample.data.length === 1 ? Array(Math.min(sizeOf(sample.shape), 32)).fill(sample.data[0]) : sample.data;
  const box = keep("values", valuesBox(name, texts.join("\n"), { class: "text" }));
  const [isWhole, wholeLabel] = checkbox("Send all the lines as one value", texts.length === 1 && (isProse || texts[0].includes("\n")));
  keep("whole", isWhole);
  const first = sample.files.map((text, at) => madeFile(fromBase64(text), `sample-${name.replace(/\W/g, "")}${at || ""}`));
  const picker = takesFiles && schema["x-kind"] !== "text" && filePicker({ text: "Upload files", label: `Files for ${name}`, draft, first, multiple: takesList });
  const needsFile = takesFiles && (isFile || first.length > 0);
  const drop = button("Drop a file here, or choose one", () => picker.open(), { class: "drop" });

  function read() {
    const files = picker ? picker.files() : [];
    box.hidden = files.length > 0 || needsFile;
    drop.hidden = files.length > 0 || !needsFile;
    wholeLabel.hidden = box.hidden || !takesList || !box.value.trim().includes("\n");
    if (files.length) return { files, shape: shapeOf([files.length], spec, "file") };
    if (needsFile) throw new Error("choose a file");
    if (takesList && box.value.trim() && (wholeLabel.hidden || !isWhole.checked)) return readLines(box.value, spec);
    if (takesList && schema["x-kind"] && !box.value.trim()) return { data: [], shape: spec.map(() => 0), hint: "The list is empty." };
    return { data: [box.value], shape: shapeOf([1], spec, "value") };
  }

  const parts = html("div", { class: "editor" }, box, wholeLabel, drop, picker && picker.chosen);
  if (picker) picker.buttons.classList.add("aside");
  return { read, parts: picker ? picker.catchDrops(parts) : parts, extra: picker && picker.buttons };
}

export function readJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`this is not JSON (${error.message})`);
  }
}

/** As in the server, a list is the elements of an input that takes several. */
export function jsonEditor({ name, shape: spec, sample, json }, { keep }) {
  const takesList = spec.join() !== "1";
  const box = keep("values", valuesBox(name, takesList ? `[${sample.data.join(",\n ")}]` : sample.data[0]));

  function read() {
    const value = readJson(box.value);
    if (!json) {
      const [data, shape] = [[value].flat(Infinity), nestingOf(value)];
      return { json: value, data, shape, isUneven: data.length !== sizeOf(shape) || stringify(nested(data, shape)) !== stringify(value) };
    }
    const elements = takesList && Array.isArray(value) ? value : [value];
    return { json: value, data: elements.map((each) => stringify(each)), shape: [elements.length] };
  }

  return { read, parts: box };
}
