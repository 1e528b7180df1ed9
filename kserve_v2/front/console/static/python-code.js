// A call as a Python program: with tritonclient, where that can make it.

import { ROOT } from "./api.js";
import { inferBody, isFiller, pathOf } from "./call.js";
import { stringify } from "./exact-json.js";

const SPELLINGS = new Map([
  ["true", "True"], ["false", "False"], ["null", "np.nan"],
  ["NaN", "np.nan"], ["Infinity", "np.inf"], ["-Infinity", "-np.inf"],
]);
const OWN_ARGUMENTS = ["sequence_id", "sequence_start", "sequence_end", "priority", "timeout"];
const KEY_HEADER = '"Authorization": "Bearer " + os.environ["KEY"]';

const literal = (value) => stringify(value, (text) => SPELLINGS.get(text) ?? text);
const program = (...lines) => lines.flat().filter((line) => line !== false).join("\n");

function arrayCode(input) {
  const dtype = input.datatype === "BYTES" ? "object" : `triton_to_np_dtype("${input.datatype}")`;
  const shape = literal(input.shape);
  if (!input.files && isFiller(input)) return `np.full(${shape}, ${literal(input.data[0])}, ${dtype})`;
  const files = input.files?.map((file) => `open(${literal(file.name)}, "rb").read()`);
  return `np.array(${files ? `[${files.join(", ")}]` : literal(input.data)}, ${dtype}).reshape(${shape})`;
}

function inferArguments({ model, parameters }) {
  const entries = Object.entries(parameters);
  const others = entries.filter(([key]) => !OWN_ARGUMENTS.includes(key));
  return [
    literal(model.name), "inputs",
    ...(model.version ? [`model_version=${literal(model.version)}`] : []),
    ...entries.filter(([key]) => OWN_ARGUMENTS.includes(key)).map(([key, value]) => `${key}=${literal(value)}`),
    ...(others.length ? [`parameters=${literal(Object.fromEntries(others))}`] : []),
  ].join(", ");
}

const preamble = (call, server, transport, address, secure) => [
  server.needs_key && "import os",
  "import numpy as np",
  `import tritonclient.${transport} as triton`,
  call.inputs.some((input) => input.datatype !== "BYTES") && "from tritonclient.utils import triton_to_np_dtype",
  "",
  `client = triton.InferenceServerClient(${literal(address)}${secure ? ", ssl=True" : ""})`,
  server.needs_key && `headers = {${KEY_HEADER.replace("Authorization", "authorization")}}`,
  "inputs = []",
  ...call.inputs.flatMap((input) => [
    `data = ${arrayCode(input)}`,
    `inputs.append(triton.InferInput(${literal(input.name)}, data.shape, "${input.datatype}").set_data_from_numpy(data))`,
  ]),
  "",
];

const overRest = (call, server) => program(
  preamble(call, server, "http", ROOT.host + ROOT.pathname.slice(0, -1), ROOT.protocol === "https:"),
  `result = client.infer(${inferArguments(call)}${server.needs_key ? ", headers=headers" : ""})`,
  'for output in result.get_response()["outputs"]:',
  '    print(output["name"], result.as_numpy(output["name"]))',
);

const overGrpcStream = (call, server) => program(
  preamble(call, server, "grpc", `${ROOT.hostname}:${server.grpc_port}`, server.grpc_tls),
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

const overUrllib = (call, server, why, body, type) => program(
  `# ${why}`,
  server.needs_key && "import os",
  "from urllib.request import Request, urlopen",
  "",
  `body = ${body}`,
  `headers = {"Content-Type": "${type}"${server.needs_key ? `, ${KEY_HEADER}` : ""}}`,
  `for line in urlopen(Request(${literal(new URL(pathOf(call), ROOT).href)}, body, headers)):`,
  '    print(line.decode(), end="")',
);

export function pythonCode(call, server) {
  if (call.csv) {
    const body = `open(${literal(call.csv.name)}, "rb").read()`;
    return overUrllib(call, server, "tritonclient cannot send CSV.", body, "text/csv");
  }
  if (!call.model.streaming) return overRest(call, server);
  if (server.grpc_port && call.model.tritonclient_streams) return overGrpcStream(call, server);
  const why = "tritonclient cannot read this model's stream here.";
  return overUrllib(call, server, why, `${literal(inferBody(call))}.encode()`, "application/json");
}
