// One version of one model.

import { read } from "./api.js";
import { charts } from "./charts.js";
import { card, empty, html, notice, show, switcher, table, tag } from "./dom.js";
import { shapeText } from "./format.js";
import { keyOf } from "./history.js";
import { linkTo, statePill } from "./model-list.js";
import { tryIt } from "./try-it.js";

const mono = (text) => html("span", { class: "mono" }, text);

function specs(title, tensors) {
  const rows = tensors.map((spec) => [
    [mono(spec.name), " ", spec.optional && tag("optional"), !spec.default && tag("when named"),
      spec.columns.length > 0 && html("div", { class: "muted" }, `Columns: ${spec.columns.join(", ")}`)],
    mono(spec.datatype), mono(shapeText(spec.shape)),
  ]);
  return card(title, null, rows.length ? table(["Name", "Datatype", "Shape"], rows) : empty("None declared", "Any tensors may pass."));
}

const parameters = (rows) =>
  rows.length > 0 && card("Request parameters", null, table(["Name", "Type", "Default"], rows.map((row) => row.map(mono))));

function details(model) {
  const changedFirst = model.settings.toSorted((a, b) => a.is_default - b.is_default);
  const rows = changedFirst.map((each) => [mono(each.key), [mono(each.value), " ", !each.is_default && tag("set")]]);
  return html("div", { class: "columns" },
    html("div", { class: "stack" }, specs("Inputs", model.inputs), specs("Outputs", model.outputs), parameters(model.parameters),
      model.notes.map((note) => notice("wait", note))),
    card("Settings", null, table(["Key", "Value"], rows)));
}

function manner(model) {
  if (model.streaming) return "streaming";
  if (model.sequences) return "sequences";
  return model.max_batch_size > 0 && `batches of up to ${model.max_batch_size} rows`;
}

export function modelPage(entry, server, leaving) {
  const [state, facts, versions] = [html("span"), html("span", { class: "row" }), html("span", { class: "row versions" })];
  const [reason, body] = [html("div"), html("div", { class: "stack" })];
  const traffic = entry.totals && charts(keyOf(entry));
  let shown;

  async function load() {
    const model = await read(`ui/api/model?${new URLSearchParams({ name: entry.name, version: entry.version })}`);
    const panels = { "Try it": tryIt(model, server, leaving), "Specs and settings": details(model) };
    const panel = html("div");
    show(facts, [entry.platform, manner(model)].filter(Boolean).map(tag));
    show(body, switcher(Object.keys(panels), (name) => show(panel, panels[name])), panel);
  }

  function update({ models }) {
    traffic?.update();
    const siblings = models.filter((each) => each.name === entry.name);
    const now = siblings.find((each) => each.version === entry.version);
    const summary = JSON.stringify([now.state, now.reason, siblings.map((each) => each.version)]);
    if (summary === shown) return;
    shown = summary;
    show(state, statePill(now));
    show(reason, now.reason && notice(now.state === "READY" ? "wait" : "bad", now.reason));
    show(versions, siblings.filter((each) => each.version).map(({ name, version }) =>
      html("a", { href: linkTo(name, version), "aria-current": version === entry.version && "page" }, `version ${version}`)));
  }

  if (entry.totals) load().catch((error) => show(body, notice("bad", error.message)));
  else show(body, card("Try it", null, empty("This model is not serving", "Its form and charts appear once it loads.")));
  const heading = html("header", { class: "row" }, html("h1", {}, entry.name), state, facts, versions);
  return { update, parts: [heading, reason, traffic?.element, body] };
}
