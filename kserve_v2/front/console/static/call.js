// One call, as the form describes it, and its form on the wire.
// A call is {model, inputs, parameters, csv, plain}. An input is {name, datatype, shape} with
// `files`, or with `data`, in which one value stands for the whole tensor.

import { stringify } from "./exact-json.js";

export const sizeOf = (shape) => shape.reduce((size, each) => size * each, 1);
export const isFiller = (input) => input.data.length === 1 && sizeOf(input.shape) > 1;
const valuesOf = (input) => (isFiller(input) ? Array(sizeOf(input.shape)).fill(input.data[0]) : input.data);

export function pathOf({ model, csv, plain }) {
  const [name, version] = [model.name, model.version].map(encodeURIComponent);
  if (csv || plain) return `predictions/${name}${version && `/${version}`}`;
  return `v2/models/${name}${version && `/versions/${version}`}/${model.streaming ? "infer_stream" : "infer"}`;
}

/** The body for `infer`. With `short`, a filler stays one value. */
export function inferBody({ inputs, parameters }, short = false) {
  const tensors = inputs.map(({ data, ...head }) => {
    const repeats = !short && isFiller({ data, ...head }) ? sizeOf(head.shape) - 1 : 0;
    const more = repeats ? `, ${stringify(data[0])}`.repeat(repeats) : "";
    return `${stringify({ ...head, data }).slice(0, -2)}${more}]}`;
  });
  const rest = Object.keys(parameters).length ? `, "parameters": ${stringify(parameters)}` : "";
  return `{"inputs": [${tensors.join(", ")}]${rest}}`;
}

export function nested(values, shape) {
  if (shape.length < 2) return shape.length ? values : values[0];
  const step = sizeOf(shape.slice(1));
  return Array.from({ length: shape[0] }, (_, row) =>
    nested(values.slice(row * step, (row + 1) * step), shape.slice(1)));
}

/** The [name, File or text] pairs for `/predictions`. */
export const formFields = ({ inputs }) =>
  inputs.flatMap((input) => {
    if (input.datatype !== "BYTES") return [[input.name, stringify(nested(valuesOf(input), input.shape))]];
    return (input.files ?? valuesOf(input)).map((each) => [input.name, each]);
  });

export function fetchOptions(call) {
  if (call.csv) return { body: call.csv, headers: { "Content-Type": "text/csv" } };
  if (!call.plain) return { body: inferBody(call), headers: { "Content-Type": "application/json" } };
  const body = new FormData();
  for (const [name, value] of formFields(call)) {
    // A browser rewrites the line ends of a text field, but not those of a file.
    body.append(name, value instanceof File ? value : new Blob([value]));
  }
  return { body };
}
