// A model's specs and settings.

import { card, empty, html, notice, table, tag } from "./dom.js";
import { stringify } from "./exact-json.js";
import { shapeText } from "./format.js";

const mono = (text) => html("span", { class: "mono" }, text);

function specs(title, tensors) {
  const rows = tensors.map((spec) => [
    [mono(spec.name), " ", spec.optional && tag("optional"), !spec.default && tag("when named"),
      spec.columns.length > 0 && html("div", { class: "muted" }, `Columns: ${spec.columns.join(", ")}`)],
    mono(spec.datatype), mono(shapeText(spec.shape)),
  ]);
  return card(title, null, rows.length ? table(["Name", "Datatype", "Shape"], rows) : empty("None declared", "Any tensors may pass."));
}

function parameters(declared) {
  const rows = declared.map((each) => [each.name, each.type, "default" in each ? stringify(each.default) : ""].map(mono));
  return rows.length > 0 && card("Request parameters", null, table(["Name", "Type", "Default"], rows));
}

export function details(model) {
  const changedFirst = model.settings.toSorted((a, b) => a.is_default - b.is_default);
  const rows = changedFirst.map((each) => [mono(each.key), [mono(each.value), " ", !each.is_default && tag("set")]]);
  return html("div", { class: "columns" },
    html("div", { class: "stack" }, specs("Inputs", model.inputs), specs("Outputs", model.outputs), parameters(model.parameters),
      model.notes.map((note) => notice("wait", note))),
    card("Settings", null, table(["Key", "Value"], rows)));
}
