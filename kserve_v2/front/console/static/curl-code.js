// A request as a shell command. What is too long to read goes into a file, through `attach`.

import { ROOT } from "./api.js";
import { wireOf } from "./call.js";
import { sizeOf } from "./shapes.js";

export const LONGEST_INLINE = 500; // characters
export const KEY_NOTE = "# KEY is the API key of the server. Set it first: export KEY=...";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formFlag([name, value], at, attach) {
  if (!(value instanceof File) && value.length <= LONGEST_INLINE) return `--form-string ${quoted(`${name}=${value}`)}`;
  const file = value instanceof File ? value.name : attach(`field-${at}.txt`, () => value);
  return `-F ${quoted(`${name}=@${/^\w[\w.-]*$/.test(file) ? file : `"${file.replace(/["\\]/g, "\\$&")}"`}`)}`;
}

/** The body, if it is short enough to read. */
export function inlineBody({ inputs }, json) {
  const body = inputs.every((input) => !input.files && sizeOf(input.shape) < LONGEST_INLINE) && json();
  return body.length <= LONGEST_INLINE && body;
}

function bodyFlags(call, { csv, fields, json }, attach) {
  if (csv) return ["-H 'Content-Type: text/csv'", `--data-binary ${quoted(`@./${csv.name}`)}`];
  if (fields) return fields.map((field, at) => formFlag(field, at, attach));
  // JSON that names no needed input could be taken for the text of an optional one.
  const type = call.model.inputs.every((spec) => spec.optional) ? ["-H 'Content-Type: application/json'"] : [];
  const body = inlineBody(call, json);
  return [...type, `-d ${body ? quoted(body) : `@${attach("request.json", json)}`}`];
}

export const curlCode = (asTensors) => (call, server, attach) => {
  const wire = wireOf(call, asTensors);
  const lines = [
    `curl ${call.model.streaming ? "-N " : ""}${quoted(new URL(wire.path, ROOT).href)}`,
    ...(server.needs_key ? ['-H "Authorization: Bearer $KEY"'] : []),
    ...bodyFlags(call, wire, attach),
  ];
  return `${server.needs_key ? `${KEY_NOTE}\n` : ""}${lines.join(" \\\n  ")}`;
};
