// Calls to the server. The key travels in a header, and lasts as long as the tab.

export const ROOT = new URL("../../", import.meta.url);
const KEY = `kserve-v2 key ${ROOT.pathname}`;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const reply = await fetch(new URL(path, ROOT), { ...options, headers, cache: "no-store" });
  if (!reply.ok) throw new Refusal(reply.status, errorIn(await reply.text()) || reply.statusText);
  return reply;
}

export const read = async (path) =>
  (await request(path, { signal: AbortSignal.timeout(10000) })).json();

function errorIn(body) {
  try {
    return JSON.parse(body.replace(/^data: /, "")).error ?? body;
  } catch {
    return body; // A proxy's page, perhaps.
  }
}

/** The text of each server-sent event. */
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const whole = (unfinished + part.value).split("\n\n");
    unfinished = whole.pop();
    yield* whole.map((event) => event.replace(/^data: /, ""));
  }
}
