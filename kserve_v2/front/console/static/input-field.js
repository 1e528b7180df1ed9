// The part of the form for one input: its name, and the editor that suits it.
// An editor is {parts, read, extra}. `read` gives the input's shape and values, and a `hint`.

import { bytesEditor, jsonEditor } from "./bytes-editors.js";
import { plainValue } from "./call.js";
import { choiceEditor, choicesOf } from "./choice-editor.js";
import { checkbox, html, tag } from "./dom.js";
import { stringify } from "./exact-json.js";
import { numberEditor } from "./number-editor.js";

function editorFor(spec) {
  if (spec.shape?.join() === "1" && choicesOf(spec.schema)) return choiceEditor;
  if (spec.is_json) return jsonEditor;
  return spec.datatype === "BYTES" ? bytesEditor : numberEditor;
}

const LIMITS = { minimum: "at least", exclusiveMinimum: "above", maximum: "at most", exclusiveMaximum: "below" };

/** A function's author knows its arguments by their hints, and not as tensors. */
function tagsOf({ datatype, json, shape, schema }) {
  const kind = schema["x-kind"];
  const lists = kind === "table" || kind === "array" ? [] : shape?.filter((size) => size < 0).map(() => "list") ?? [];
  const limits = Object.entries(LIMITS).filter(([key]) => key in schema).map(([key, words]) => `${words} ${stringify(schema[key])}`);
  return [kind ? [kind, ...lists].join(" ") : json ? "JSON" : datatype, ...limits].map(tag);
}

/** `spec` has the input's `sample`. Its `shape` is null if the model does not declare it. */
export function inputField(declared, draft, manner) {
  const spec = { schema: {}, ...declared };
  const { name, datatype, sample, schema } = spec;
  const hasDefault = spec.optional && (schema.default ?? null) !== null;
  // Typing is not carried over to an input whose type has changed.
  const keep = (part, control) => draft.keep(JSON.stringify([name, datatype, spec.shape, part]), control);
  const editor = editorFor(spec)(spec, { keep, draft, ...manner });
  const title = html("strong", { class: "mono" }, name);
  const [included, includedLabel] = checkbox(title, sample.included);
  const canOmit = (spec.optional && !hasDefault) || !sample.included;
  if (canOmit) keep("included", included);
  const hint = html("p", { class: "muted" });
  const body = html("div", { class: "editor" }, editor.parts, hint);

  /** Gives the input, an Error that names it, or null if it is left out or has its default. */
  function read() {
    body.hidden = !included.checked;
    if (editor.extra) editor.extra.hidden = body.hidden;
    if (!included.checked) return null;
    try {
      const { hint: text = "", ...input } = editor.read();
      Object.assign(hint, { textContent: text, className: "muted" });
      if (hasDefault && !input.files && stringify(plainValue(input, spec)) === stringify(schema.default)) return null;
      return { name, datatype, ...input };
    } catch (error) {
      Object.assign(hint, { textContent: error.message, className: "muted bad" });
      return new Error(`input ${JSON.stringify(name)}: ${error.message}`);
    }
  }

  const heading = html("div", { class: "row" }, canOmit ? includedLabel : title, tagsOf(spec), editor.extra);
  return { read, element: html("div", { class: "field" }, heading, html("p", { class: "muted" }, schema.description), body) };
}
