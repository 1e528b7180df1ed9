// A call as a Python program: with tritonclient, where that can make it.

import { ROOT } from "./api.js";
import { checkEven, isFiller, wireOf } from "./call.js";
import { KEY_NOTE, LONGEST_INLINE, inlineBody } from "./curl-code.js";
import { stringify } from "./exact-json.js";
import { nested } from "./shapes.js";

const SPELLINGS = new Map([
  ["true", "True"], ["false", "False"], ["null", "np.nan"],
  ["NaN", "np.nan"], ["Infinity", "np.inf"], ["-Infinity", "-np.inf"],
]);
const OWN_ARGUMENTS = ["sequence_id", "sequence_start", "sequence_end", "priority", "timeout"];
const KEY_HEADER = '"Authorization": "Bearer " + os.environ["KEY"]';

const literal = (value) => stringify(value, (text) => SPELLINGS.get(text) ?? text);
const contentsOf = (name) => `open(${literal(name)}, "rb").read()`;
const program = (...lines) => lines.flat().filter((line) => line !== false).join("\n");

function arrayCode(input, at, attach) {
  const dtype = input.datatype === "BYTES" ? "object" : `triton_to_np_dtype("${input.datatype}")`;
  const shape = literal(input.shape);
  if (input.files) return `np.array([${input.files.map((file) => contentsOf(file.name)).join(", ")}], object).reshape(${shape})`;
  if (isFiller(input)) return `np.full(${shape}, ${literal(input.data[0])}, ${dtype})`;
  if (!input.data.length) return `np.empty(${shape}, ${dtype})`;
  const values = nested(input.data, input.shape);
  const inline = input.data.length < LONGEST_INLINE && literal(values);
  if (inline.length <= LONGEST_INLINE) return `np.array(${inline}, ${dtype})`;
  return `np.array(json.loads(${contentsOf(attach(`input-${at}.json`, () => stringify(values)))}), ${dtype})`;
}

function inferArguments({ model, outputs, parameters }) {
  const entries = Object.entries(parameters);
  const others = entries.filter(([key]) => !OWN_ARGUMENTS.includes(key));
  return [
    literal(model.name), "inputs",
    model.version && `model_version=${literal(model.version)}`,
    outputs.length > 0 && `outputs=[triton.InferRequestedOutput(name) for name in ${literal(outputs)}]`,
    ...entries.filter(([key]) => OWN_ARGUMENTS.includes(key)).map(([key, value]) => `${key}=${literal(value)}`),
    others.length > 0 && `parameters=${literal(Object.fromEntries(others))}`,
  ].filter(Boolean).join(", ");
}

function preamble(call, server, attach, transport, address, secure) {
  checkEven(call);
  const arrays = call.inputs.map((input, at) => arrayCode(input, at, attach));
  return [
    server.needs_key && KEY_NOTE,
    arrays.some((code) => code.startsWith("np.array(json")) && "import json",
    server.needs_key && "import os",
    "import numpy as np",
    `import tritonclient.${transport} as triton`,
    call.inputs.some((input) => input.datatype !== "BYTES") && "from tritonclient.utils import triton_to_np_dtype",
    "",
    `client = triton.InferenceServerClient(${literal(address)}${secure ? ", ssl=True" : ""})`,
    server.needs_key && `headers = {${KEY_HEADER.replace("Authorization", "authorization")}}`,
    "inputs = []",
    ...call.inputs.flatMap((input, at) => [
      `data = ${arrays[at]}`,
      `inputs.append(triton.InferInput(${literal(input.name)}, data.shape, "${input.datatype}").set_data_from_numpy(data))`,
    ]),
    "",
  ];
}

const overRest = (call, server, attach) => program(
  preamble(call, server, attach, "http", ROOT.host + ROOT.pathname.slice(0, -1), ROOT.protocol === "https:"),
  `result = client.infer(${inferArguments(call)}${server.needs_key ? ", headers=headers" : ""})`,
  'for output in result.get_response()["outputs"]:',
  '    print(output["name"], result.as_numpy(output["name"]))',
);

const overGrpcStream = (call, server, attach) => program(
  preamble(call, server, attach, "grpc", `${ROOT.hostname}:${server.grpc_port}`, server.grpc_tls),
  "def on_reply(result, error):",
  "    if error:",
  "        return print(error)",
  "    for output in result.get_response().outputs:",
  "        print(output.name, result.as_numpy(output.name))",
  "",
  `client.start_stream(on_reply${server.needs_key ? ", headers=headers" : ""})`,
  `client.async_stream_infer(${inferArguments(call)})`,
  "client.stop_stream()  # waits for the last reply",
);

function overUrllib(call, server, attach) {
  const { path, csv, json } = wireOf(call);
  const inline = !csv && inlineBody(call, json);
  return program(
    csv ? "# tritonclient cannot send CSV." : "# tritonclient cannot read this model's stream here.",
    server.needs_key && [KEY_NOTE, "import os"],
    "from urllib.request import Request, urlopen",
    "",
    `body = ${inline ? `${literal(inline)}.encode()` : contentsOf(csv?.name ?? attach("request.json", json))}`,
    `headers = {"Content-Type": "${csv ? "text/csv" : "application/json"}"${server.needs_key ? `, ${KEY_HEADER}` : ""}}`,
    `for line in urlopen(Request(${literal(new URL(path, ROOT).href)}, body, headers)):`,
    '    print(line.decode(), end="")',
  );
}

export function pythonCode(call, server, attach) {
  if (!call.csv && !call.model.streaming) return overRest(call, server, attach);
  const overGrpc = !call.csv && server.grpc_port && call.model.tritonclient_streams;
  return (overGrpc ? overGrpcStream : overUrllib)(call, server, attach);
}
