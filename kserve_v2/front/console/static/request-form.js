// The fields of a call. `read` gives the call, as call.js describes it.

import { button, html, notify, show } from "./dom.js";
import { filePicker, madeFile } from "./file-picker.js";
import { inputField } from "./input-field.js";
import { otherParameters, outputFields, parameterFields, sequenceFields } from "./option-fields.js";

const DATATYPES = "FP32 FP64 FP16 BF16 INT64 INT32 INT16 INT8 UINT64 UINT32 UINT16 UINT8 BOOL BYTES".split(" ");
const [PREVIEW_BYTES, PREVIEW_LINES] = [4096, 6];

/** For a model that declares no inputs. */
function inputAdder(draft, add) {
  const nameBox = html("input", { value: "input-0", size: 12, "aria-label": "Name of the new input" });
  const datatypeBox = html("select", { "aria-label": "Datatype" }, DATATYPES.map((each) => html("option", {}, each)));
  const added = new Map(draft.get("added"));

  function addField(datatype, name) {
    const data = [{ BYTES: "hello", BOOL: "true" }[datatype] ?? "1"];
    add({ name, datatype, shape: null, optional: true, sample: { shape: [1], data, files: [], included: true } });
    nameBox.value = `input-${added.size}`;
  }

  function onclick() {
    if (added.has(nameBox.value) || !nameBox.value) return nameBox.focus();
    draft.set("added", [...added.set(nameBox.value, datatypeBox.value)]);
    addField(datatypeBox.value, nameBox.value);
    notify(nameBox);
  }

  added.forEach(addField);
  return html("div", { class: "field" }, html("p", { class: "muted" }, "This model declares no inputs. Add those that it takes."),
    html("div", { class: "row" }, nameBox, datatypeBox, button("Add input", onclick)));
}

/** One matrix of numbers, or several columns. */
function isTable({ inputs, takes_table }) {
  if (takes_table) return true;
  if (inputs.some((spec) => spec.is_file)) return false;
  if (inputs.length === 1 && inputs[0].schema["x-kind"] === "table") return true;
  if (inputs.length === 1) return inputs[0].datatype !== "BYTES" && inputs[0].shape.length === 2;
  return inputs.length > 1 && inputs.every(({ shape }) => shape[0] === -1 && shape.slice(1).every((size) => size === 1));
}

/** A CSV file that stands in for the fields in `list`. */
function tableFile(list, draft, hasColumns) {
  const picker = filePicker({ text: "Use a CSV file", label: "CSV file", draft, accept: ".csv,.tsv,.txt" });
  const preview = html("pre", { class: "preview", tabindex: 0 });
  const element = html("div", { class: "field" }, picker.chosen, preview);
  let shown;

  // No one field can hold cells from several columns of a spreadsheet.
  list.addEventListener("paste", (event) => {
    const text = event.clipboardData.getData("text");
    if (!hasColumns || !/\t.*\n./s.test(text)) return;
    event.preventDefault();
    picker.choose([madeFile(text, "pasted.tsv")]);
  });
  [list, element].forEach(picker.catchDrops);

  function read() {
    const [file] = picker.files();
    [list.hidden, element.hidden] = [Boolean(file), !file];
    if (file && file !== shown) {
      const firstLines = (text) => text.split(/\r\n?|\n/, PREVIEW_LINES).join("\n");
      file.slice(0, PREVIEW_BYTES).text().then((text) => show(preview, firstLines(text)), () => show(preview));
    }
    return (shown = file);
  }

  return { read, element, buttons: picker.buttons };
}

export function requestForm(model, draft) {
  const takesFiles = !model.sequences && (!model.streaming || model.is_function);
  const fields = [];
  const isColumn = model.takes_table && model.inputs.length > 1;
  const list = html("div", { class: `fields${isColumn ? " compact" : ""}` });
  function add(spec) {
    fields.push(inputField(spec, draft, { takesFiles: takesFiles && !isColumn, isColumn, isProse: ["generate", "answer"].includes(model.task) }));
    list.append(fields.at(-1).element);
  }
  // A model may have an example for inputs that it does not declare.
  const specOf = ({ name, datatype }) => model.inputs.find((spec) => spec.name === name) ?? { name, datatype, shape: null, optional: true };
  model.sample.forEach((sample) => add({ ...specOf(sample), sample }));

  const table = takesFiles && !model.streaming && isTable(model) ? tableFile(list, draft, model.inputs.length > 1) : null;
  const sequence = model.sequences ? sequenceFields(draft) : null;
  const [outputs, declared, others] = [outputFields(model, draft), parameterFields(model, draft), otherParameters(draft)];

  function read() {
    const csv = table?.read();
    const inputs = csv ? [] : fields.map((field) => field.read()).filter(Boolean);
    const fault = inputs.find((input) => input instanceof Error);
    if (fault) throw fault;
    const [query, document] = ["query", "document"].map((name) => inputs.find((input) => input.name === name));
    // One query stands for as many as there are documents.
    if (model.task === "rerank" && query?.data?.length === 1 && document) query.shape = document.shape;
    return { model, inputs, csv, outputs: outputs.read(), parameters: { ...declared.read(), ...others.read(), ...sequence?.read() } };
  }

  const adder = !model.inputs.length && !model.is_function && inputAdder(draft, add);
  const parts = [list, table?.element, adder, sequence?.element, declared.element, outputs.element, others.element];
  return { parts, buttons: table?.buttons, read, advance: () => sequence?.advance() };
}
