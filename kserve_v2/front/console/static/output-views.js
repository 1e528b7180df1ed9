// How a reply's outputs are shown.

import { html, table, tag } from "./dom.js";
import { isObject, parse, stringify } from "./exact-json.js";
import { clipped, count, shapeText } from "./format.js";
import { fromBase64, picture } from "./picture.js";
import { nested, nestingOf } from "./shapes.js";

const [MOST_VALUES, MOST_COLUMNS, MOST_PICTURES] = [1000, 20, 12];

const flat = (value) => [value].flat(Infinity);
const isShare = (value) => typeof value === "number" && value >= 0 && value <= 1;
const figure = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))) : stringify(value));

/** Each output of a reply, as {name, datatype, value, columns}. The value is nested. */
export function outputsIn(text, { model }, { isTensors }) {
  const reply = parse(text);
  const specOf = (name) => model.outputs.find((spec) => spec.name === name);
  const described = (name, value, datatype = specOf(name)?.datatype) => ({ name, value, datatype, columns: specOf(name)?.columns ?? [] });
  if (isTensors) return (reply.outputs ?? []).map((each) => described(each.name, nested(flat(each.data), each.shape), each.datatype));
  if (model.is_function) {
    const result = model.streaming ? reply.output : reply;
    const hasParts = isObject(result) && Object.keys(result).length > 1 && Object.keys(result).every(specOf);
    return (hasParts ? Object.entries(result) : [["result", result]]).map(([name, value]) => ({ name, value, columns: [] }));
  }
  if (!isObject(reply)) return [described(model.outputs[0]?.name ?? "body", reply)];
  const isAboutReply = (name) => (model.streaming && /^model_(name|version)$/.test(name)) || specOf(name.replace(/_columns$/, ""))?.columns.length;
  return Object.entries(reply).filter(([name]) => specOf(name) || !isAboutReply(name)).map(([name, value]) => described(name, value));
}

export function valueText(value) {
  const values = flat(value);
  if (values.length > MOST_VALUES) {
    return `The first ${count(MOST_VALUES)} of ${count(values.length)} values. Copy and Download give them all.\n${clipped(stringify(values.slice(0, MOST_VALUES)))}`;
  }
  if (isObject(value) && Object.keys(value).length > 1) {
    return clipped(`{${Object.entries(value).map(([key, each]) => `${JSON.stringify(key)}: ${stringify(each)}`).join(",\n ")}}`);
  }
  const hasRows = Array.isArray(value) && (Array.isArray(value[0]) || isObject(value[0]));
  return clipped(hasRows ? `[${value.map((row) => stringify(row)).join(",\n ")}]` : stringify(value));
}

/** [label, score] pairs. Scores from 0 to 1 get a bar each. */
export function bars(pairs) {
  const areShares = pairs.every(([, score]) => isShare(score));
  return html("ol", { class: "bars" }, pairs.map(([label, score]) => html("li", {},
    html("span", {}, label), html("span", { class: "mono", title: stringify(score) }, figure(score)),
    areShares && html("progress", { value: score, max: 1, "aria-hidden": "true" }))));
}

function withColumns({ value, columns }) {
  const [rows, width, ...deeper] = nestingOf(value);
  if (deeper.length || width !== columns.length || width > MOST_COLUMNS || rows * width > MOST_VALUES) return null;
  if (rows === 1) return bars(columns.map((name, at) => [name, value[0][at]]));
  return table(columns, value.map((row) => row.map((each) => html("span", { class: "mono", title: stringify(each) }, figure(each)))));
}

/** For a score by label, or a list of those. */
function withScores(value) {
  const rows = Array.isArray(value) ? value : [value];
  const areScores = (row) => isObject(row) && Object.keys(row).length <= MOST_COLUMNS && Object.values(row).every(isShare) && !Object.values(row).every(Number.isInteger);
  if (!rows.length || rows.length > MOST_PICTURES || !rows.every(areScores)) return null;
  return rows.map((row) => bars(Object.entries(row).toSorted((a, b) => b[1] - a[1])));
}

/** Text until the bytes turn out to be images. */
function withPictures(value, text) {
  const values = flat(value);
  if (values.length > MOST_PICTURES || !values.length || !values.every((each) => typeof each?.b64 === "string")) return text;
  Promise.all(values.map(async ({ b64 }) => picture(new Blob([fromBase64(b64)])))).then((found) => {
    if (found.every(Boolean)) text.replaceWith(html("div", { class: "row pictures" }, found.map((each) => each.canvas)));
  }, () => {});
  return text;
}

export function outputView(output) {
  const { name, datatype, value } = output;
  const text = typeof value === "string" && value ? clipped(value) : valueText(value);
  const facts = [datatype, Array.isArray(value) && shapeText(nestingOf(value))].filter(Boolean);
  return html("div", { class: "field" },
    html("div", { class: "row" }, html("strong", { class: "mono" }, name), facts.map(tag)),
    withColumns(output) ?? withScores(value) ?? withPictures(value, html("pre", { tabindex: 0 }, text)));
}
