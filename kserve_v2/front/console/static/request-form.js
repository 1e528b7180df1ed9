// The fields of a call: inputs, a table, a sequence and parameters.

import { checkbox, html } from "./dom.js";
import { parse } from "./exact-json.js";
import { filePicker } from "./file-picker.js";
import { inputField } from "./input-field.js";

const DATATYPES = "FP32 FP64 FP16 BF16 INT64 INT32 INT16 INT8 UINT64 UINT32 UINT16 UINT8 BOOL BYTES".split(" ");

function sequenceFields() {
  const newId = () => 1 + Math.floor(Math.random() * 1e6);
  const id = html("input", { value: newId(), size: 9 });
  const [start, startLabel] = checkbox("Start", true);
  const [end, endLabel] = checkbox("End", false);
  return {
    element: html("div", { class: "field row" }, html("label", { class: "check" }, "Sequence", id), startLabel, endLabel),
    read: () => ({
      sequence_id: /^[1-9]\d*$/.test(id.value) ? parse(id.value) : id.value,
      sequence_start: start.checked,
      sequence_end: end.checked,
    }),
    advance() {
      if (end.checked) id.value = newId();
      [start.checked, end.checked] = [end.checked, false];
    },
  };
}

/** For a model that declares no inputs. */
function inputAdder(add) {
  const name = html("input", { value: "input-0", size: 12, "aria-label": "Name of the new input" });
  const datatype = html("select", { "aria-label": "Datatype" }, DATATYPES.map((each) => html("option", {}, each)));
  function onclick() {
    const data = [{ BYTES: "hello", BOOL: "true" }[datatype.value] ?? "1"];
    add({ name: name.value, datatype: datatype.value, shape: [1], data, included: true });
    name.dispatchEvent(new Event("input", { bubbles: true }));
  }
  return html("div", { class: "field" }, html("p", { class: "muted" }, "This model declares no inputs. Add those that it takes."),
    html("div", { class: "row" }, name, datatype, html("button", { type: "button", onclick }, "Add input")));
}

/** One matrix of numbers, or several columns. */
function isTable(specs) {
  if (specs.length === 1) return specs[0].datatype !== "BYTES" && specs[0].shape.length === 2;
  return specs.length > 1 && specs.every(({ shape }) => shape[0] === -1 && shape.slice(1).every((size) => size === 1));
}

function readParameters(text) {
  try {
    const parameters = parse(text.trim() || "{}");
    if (Object.getPrototypeOf(parameters) === Object.prototype) return parameters;
  } catch {
    // The message below covers bad JSON too.
  }
  throw new Error('parameters: write a JSON object, like {"top_k": 3}');
}

export function requestForm(model) {
  const takesFiles = !model.streaming && !model.sequences;
  const fields = [];
  const list = html("div", { class: "fields" });
  function add(sample) {
    fields.push(inputField(sample, model.inputs.find((spec) => spec.name === sample.name), takesFiles));
    list.append(fields.at(-1).element);
  }
  model.sample.forEach(add);

  const csvPicker = takesFiles && isTable(model.inputs) ? filePicker("Use a CSV file", "CSV file", { accept: ".csv,.tsv,.txt" }) : null;
  const sequence = model.sequences ? sequenceFields() : null;
  const parametersBox = html("textarea", { rows: 1, placeholder: '{"name": "value"}', "aria-label": "Parameters" });
  const [base64, base64Label] = checkbox("Return bytes that are not text as base64", false);

  function read() {
    const csv = csvPicker?.files()[0];
    list.hidden = Boolean(csv);
    const inputs = csv ? [] : fields.map((field) => field.read()).filter(Boolean);
    const plain = base64.checked || inputs.some((input) => input.files);
    const parameters = { ...readParameters(parametersBox.value), ...sequence?.read() };
    if ((csv || plain) && Object.keys(parameters).length) {
      throw new Error("parameters cannot go with files or base64; remove one or the other");
    }
    return { model, inputs, parameters, csv, plain };
  }

  const parts = [
    list, !model.inputs.length && inputAdder(add), sequence?.element,
    html("details", { class: "field" }, html("summary", {}, "Parameters and options"), parametersBox, takesFiles && base64Label),
  ];
  return { parts, csvButton: csvPicker?.element, read, advance: () => sequence?.advance() };
}
