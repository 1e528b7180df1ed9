// The parts of the form that are not inputs: outputs, parameters and the sequence.

import { readJson } from "./bytes-editors.js";
import { choiceText, choicesOf } from "./choice-editor.js";
import { checkbox, html, notify } from "./dom.js";
import { isObject, parse } from "./exact-json.js";
import { readNumbers } from "./number-text.js";

const MOST_UNFOLDED = 8;
const USUAL_PARAMETERS = ["max_tokens", "temperature", "top_p", "seed"];

const section = (title, ...parts) => html("fieldset", { class: "field" }, html("legend", {}, title), parts);

/** `read` gives no names if the default outputs are chosen. */
export function outputFields({ outputs, is_function, task_output: needed }, draft) {
  if (outputs.length < 2 || is_function) return { read: () => [] };
  const isWithheld = outputs.some((spec) => spec.name === needed && !spec.default); // The task's view needs it.
  const boxes = outputs.map((spec) => checkbox(html("span", { class: "mono" }, spec.name), isWithheld ? spec.name === needed : spec.default));
  boxes.forEach(([box], at) => draft.keep(`output ${outputs[at].name}`, box));

  function read() {
    const chosen = outputs.filter((_, at) => boxes[at][0].checked);
    if (!chosen.length) throw new Error("choose at least one output");
    return outputs.every((spec) => spec.default === chosen.includes(spec)) ? [] : chosen.map((spec) => spec.name);
  }

  return { read, element: section("Outputs", html("div", { class: "row choices" }, boxes.map(([, label]) => label))) };
}

function parameterValue({ name, type }, text) {
  if (type === "string") return text;
  try {
    const datatype = { boolean: "BOOL", number: "FP64", integer: text.trim().startsWith("-") ? "INT64" : "UINT64" }[type];
    const { data } = readNumbers(text, datatype);
    if (data.length === 1) return data[0];
  } catch {
    // The message below suits one value better.
  }
  throw new Error(`parameter ${JSON.stringify(name)}: write ${type === "integer" ? "a whole number" : "a number, like 0.5"}`);
}

/** A field for each declared parameter. An empty one is not sent, so the model uses its default. */
export function parameterFields({ parameters }, draft) {
  const controls = parameters.map(({ name, ...schema }) => {
    const [preset, choices] = ["default" in schema && choiceText(schema.default), choicesOf(schema)];
    const options = choices && choices.map((value) => html("option", { value: choiceText(value) }, choiceText(value)));
    const control = choices
      ? html("select", { title: schema.description }, html("option", { value: "" }, preset ? `default (${preset})` : "not set"), options)
      : html("input", { title: schema.description, placeholder: preset || schema.type, spellcheck: "false" });
    return draft.keep(`parameter ${name}`, control);
  });
  const labels = parameters.map(({ name }, at) => html("label", { class: "mono" }, html("span", {}, name), controls[at]));
  const isFolded = (at) => parameters.length > MOST_UNFOLDED && !USUAL_PARAMETERS.includes(parameters[at].name) && !controls[at].value;
  const grid = (folded) => html("div", { class: "parameters" }, labels.filter((_, at) => isFolded(at) === folded));
  const [usual, more] = [grid(false), grid(true)];
  return {
    element: labels.length > 0 && section("Parameters", usual,
      more.firstChild && html("details", {}, html("summary", {}, `${more.children.length} more`), more)),
    read: () => Object.fromEntries(parameters.flatMap((each, at) =>
      (controls[at].value ? [[each.name, parameterValue(each, controls[at].value)]] : []))),
  };
}

/** Those that the model does not declare, such as `priority`. */
export function otherParameters(draft) {
  const box = draft.keep("parameters", html("textarea", { rows: 1, placeholder: '{"priority": 1}', "aria-label": "Other parameters" }));

  function read() {
    try {
      const parameters = readJson(box.value.trim() || "{}");
      if (isObject(parameters)) return parameters;
    } catch {
      // The message below covers bad JSON too.
    }
    throw new Error('other parameters: write a JSON object, like {"priority": 1}');
  }

  return { read, element: html("details", { class: "field", open: box.value !== "" }, html("summary", {}, "Other parameters"), box) };
}

export function sequenceFields(draft) {
  const newId = () => 1 + Math.floor(Math.random() * 1e6);
  const id = html("input", { value: newId(), size: 9 });
  const [start, startLabel] = checkbox("Start", true);
  const [end, endLabel] = checkbox("End", false);
  Object.entries({ id, start, end }).forEach(([name, control]) => draft.keep(`sequence ${name}`, control));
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
      [id, start, end].forEach(notify);
    },
  };
}
