// One call, as the form describes it, and its form on the wire.
// A call is {model, inputs, csv, outputs, parameters}. An input is {name, datatype, shape} with
// `files`, or with `data`, in which one value stands for the whole tensor.

import { stringify } from "./exact-json.js";
import { nested, sizeOf } from "./shapes.js";

export const isFiller = (input) => input.data.length === 1 && sizeOf(input.shape) > 1;
const valuesOf = (input) => (isFiller(input) ? Array(sizeOf(input.shape)).fill(input.data[0]) : input.data);

export const filesOf = ({ csv, inputs }) => (csv ? [csv] : inputs.flatMap((input) => input.files ?? []));

const undeclared = ({ model, parameters }) =>
  Object.keys(parameters).find((name) => !model.parameters.some((each) => each.name === name));

/** Plain JSON is shorter, but it leaves the datatypes, the ranks and the parameters' types to the specs. */
function needsTensors(call) {
  const { model, inputs } = call;
  if (undeclared(call) || !model.inputs.length || model.reads_predictions) return true;
  return inputs.some((input) => input.isOdd || !sizeOf(input.shape) || !model.inputs.some((spec) => spec.name === input.name));
}

function plainValue({ model }, input) {
  if ("json" in input) return input.json;
  const isOneValue = model.inputs.find((spec) => spec.name === input.name)?.shape?.join() === "1";
  return isOneValue ? input.data[0] : nested(valuesOf(input), input.shape);
}

function tensorBody({ inputs, outputs, parameters }) {
  return stringify({
    inputs: inputs.map((input) => ({ name: input.name, datatype: input.datatype, shape: input.shape, data: valuesOf(input) })),
    ...(outputs.length && { outputs: outputs.map((name) => ({ name })) }),
    ...(Object.keys(parameters).length && { parameters }),
  });
}

function queryOf({ outputs, parameters }) {
  const pairs = Object.entries(parameters).map(([name, value]) => [name, typeof value === "string" ? value : stringify(value)]);
  const named = outputs.some((name) => name.includes(",")) ? outputs : [outputs.join(",")].filter(Boolean);
  const query = new URLSearchParams([...pairs, ...named.map((names) => ["outputs", names])]);
  return query.size ? `?${query}`.replaceAll("%2C", ",") : "";
}

/**
 * The request: a `path`, with a `csv` file, with form `fields`, or with `json`, a function that
 * gives the body. With `asTensors`, it is in the v2 protocol, unless it has files.
 */
export function wireOf(call, asTensors = false) {
  const { model, inputs, csv } = call;
  const [name, version] = [model.name, model.version].map(encodeURIComponent);
  const v2 = `v2/models/${name}${version && `/versions/${version}`}`;
  const hasFiles = filesOf(call).length > 0;
  if (!hasFiles && (asTensors || needsTensors(call))) {
    return { path: `${v2}/${model.streaming ? "infer_stream" : "infer"}`, json: () => tensorBody(call), isTensors: true };
  }
  if (undeclared(call)) throw new Error(`parameter ${JSON.stringify(undeclared(call))} cannot go with files, as the model does not declare it`);
  const path = (model.streaming ? `${v2}/generate_stream` : `predictions/${name}${version && `/${version}`}`) + queryOf(call);
  if (csv) return { path, csv };
  if (!hasFiles) return { path, json: () => stringify(Object.fromEntries(inputs.map((input) => [input.name, plainValue(call, input)]))) };
  const fields = inputs.flatMap((input) =>
    (input.datatype === "BYTES" ? input.files ?? valuesOf(input) : [stringify(plainValue(call, input))]).map((value) => [input.name, value]));
  return { path, fields };
}

export function fetchOptions({ csv, json, fields }) {
  if (!fields) return { body: csv ?? json(), headers: { "Content-Type": csv ? "text/csv" : "application/json" } };
  const body = new FormData();
  // A browser rewrites the line ends of a text field, but not those of a file.
  for (const [name, value] of fields) body.append(name, value instanceof File ? value : new Blob([value]));
  return { body };
}
