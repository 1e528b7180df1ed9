// A call as a shell command.

import { ROOT } from "./api.js";
import { formFields, inferBody, isFiller, pathOf, sizeOf } from "./call.js";

const MOST_VALUES_SPELLED = 200;
const EXPAND = `import json, math, sys
body = json.loads(sys.argv[1])
for tensor in body["inputs"]:
    if len(tensor["data"]) == 1:
        tensor["data"] *= math.prod(tensor["shape"])
print(json.dumps(body))`;

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formFlag([name, value]) {
  if (value instanceof File) return `-F ${quoted(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`)}`;
  return `--form-string ${quoted(`${name}=${value}`)}`;
}

export function curlCode(call, server) {
  const start = [`curl ${call.model.streaming ? "-N " : ""}${quoted(new URL(pathOf(call), ROOT).href)}`];
  if (server.needs_key) start.push('-H "Authorization: Bearer $KEY"');
  const command = (...flags) => [...start, ...flags].join(" \\\n  ");

  if (call.csv) return command("-H 'Content-Type: text/csv'", `--data-binary ${quoted(`@./${call.csv.name}`)}`);
  if (call.plain) return command(...formFields(call).map(formFlag));
  if (call.inputs.some((input) => isFiller(input) && sizeOf(input.shape) > MOST_VALUES_SPELLED)) {
    return `python3 -c ${quoted(EXPAND)} ${quoted(inferBody(call, true))} |\n${command("-d @-")}`;
  }
  return command(`-d ${quoted(inferBody(call))}`);
}
