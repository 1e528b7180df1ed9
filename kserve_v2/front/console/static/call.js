// One call, as the form describes it, and its form on the wire.
// A call is {model, inputs, csv, outputs, parameters}. An input is {name, datatype, shape} with
// `files`, or with `data`, in which one value stands for the whole tensor.

import { stringify } from "./exact-json.js";
import { nested, sizeOf } from "./shapes.js";

export const isFiller = (input) => input.data.length === 1 && sizeOf(input.shape) > 1;
const valuesOf = (input) => (isFiller(input) ? Array(sizeOf(input.shape)).fill(input.data[0]) : input.data);

export const filesOf = ({ csv, inputs }) => (csv ? [csv] : inputs.flatMap((input) => input.files ?? []));

const specOf = ({ model }, { name }) => model.inputs.find((spec) => spec.name === name);

const undeclared = ({ model, parameters }) =>
  Object.keys(parameters).find((name) => !model.parameters.some((each) => each.name === name));

/** Plain JSON is shorter, but it leaves the datatypes, the ranks and the parameters' types to the specs. */
function needsTensors(call) {
  const { model, inputs } = call;
  if (undeclared(call) || !(model.inputs.length || model.is_function) || model.reads_predictions) return true;
  return !model.is_function && inputs.some((input) => input.isOdd || !sizeOf(input.shape) || !specOf(call, input));
}

export function plainValue(input, spec) {
  if ("json" in input) return input.json;
  return spec?.shape?.join() === "1" && spec.schema["x-kind"] !== "array" ? input.data[0] : nested(valuesOf(input), input.shape);
}

const plainBody = (call, inputs) => stringify(Object.fromEntries(inputs.map((input) => [input.name, plainValue(input, specOf(call, input))])));

const asBase64 = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve({ b64: reader.result.split(",").at(-1) }), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

/** A stream is asked for in JSON, so its files go as base64. */
const withFilesInline = (inputs) =>
  Promise.all(inputs.map(async (input) => (input.files ? { ...input, data: await Promise.all(input.files.map(asBase64)) } : input)));

export function checkEven({ inputs }) {
  const uneven = inputs.find((input) => input.isUneven);
  if (uneven) throw new Error(`input ${JSON.stringify(uneven.name)}: its lists are uneven, so no tensor can hold them; use plain JSON`);
}

function tensorBody({ inputs, outputs, parameters }) {
  checkEven({ inputs });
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
 * gives the body or a promise of it. With `asTensors`, it is in the v2 protocol, unless it has files.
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
  if (!hasFiles) return { path, json: () => plainBody(call, inputs) };
  if (model.streaming) return { path, json: async () => plainBody(call, await withFilesInline(inputs)) };
  const fields = inputs.flatMap((input) =>
    (input.datatype === "BYTES" ? input.files ?? valuesOf(input) : [stringify(plainValue(input, specOf(call, input)))]).map((value) => [input.name, value]));
  return { path, fields };
}

export async function fetchOptions({ csv, json, fields }) {
  if (!fields) return { body: csv ?? (await json()), headers: { "Content-Type": csv ? "text/csv" : "application/json" } };
  const body = new FormData();
  // A browser rewrites the line ends of a text field, but not those of a file.
  for (const [name, value] of fields) body.append(name, value instanceof File ? value : new Blob([value]));
  return { body };
}
