// The part of the form for one input: its name, and the editor that suits it.
// An editor is {parts, read, extra}. `read` gives the input's shape and values, and a `hint`.

import { bytesEditor, jsonEditor } from "./bytes-editors.js";
import { checkbox, html, tag } from "./dom.js";
import { numberEditor } from "./number-editor.js";

function editorFor(spec) {
  if (spec.json) return jsonEditor;
  return spec.datatype === "BYTES" ? bytesEditor : numberEditor;
}

/** `spec` has the input's `sample`. Its `shape` is null if the model does not declare it. */
export function inputField(spec, draft, takesFiles) {
  const { name, datatype, sample } = spec;
  // Typing is not carried over to an input whose type has changed.
  const keep = (part, control) => draft.keep(JSON.stringify([name, datatype, spec.shape, part]), control);
  const editor = editorFor(spec)(spec, { keep, draft, takesFiles });
  const title = html("strong", { class: "mono" }, name);
  const [included, includedLabel] = checkbox(title, sample.included);
  const canOmit = spec.optional || !sample.included;
  if (canOmit) keep("included", included);
  const hint = html("p", { class: "muted" });
  const body = html("div", { class: "editor" }, editor.parts, hint);

  /** Gives the input, an Error that names it, or null if it is left out. */
  function read() {
    body.hidden = !included.checked;
    if (editor.extra) editor.extra.hidden = body.hidden;
    if (!included.checked) return null;
    try {
      const { hint: text = "", ...input } = editor.read();
      Object.assign(hint, { textContent: text, className: "muted" });
      return { name, datatype, ...input };
    } catch (error) {
      Object.assign(hint, { textContent: error.message, className: "muted bad" });
      return new Error(`input ${JSON.stringify(name)}: ${error.message}`);
    }
  }

  const heading = html("div", { class: "row" }, canOmit ? includedLabel : title, tag(spec.json ? "JSON" : datatype), editor.extra);
  return { read, element: html("div", { class: "field" }, heading, body) };
}
