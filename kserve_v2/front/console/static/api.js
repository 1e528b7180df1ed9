// Calls to the server. The key travels in a header, and lasts as long as the tab.

import { parse } from "./exact-json.js";

export const ROOT = new URL("../../", import.meta.url);
const KEY = `kserve-v2 key ${ROOT.pathname}`;
const PATIENCE_MS = 5000;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A browser reports every fault of the network as a TypeError, with no cause. */
const reworded = (text) => (error) => {
  throw error instanceof TypeError ? new Error(text) : error;
};

export async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const reply = await fetch(new URL(path, ROOT), { ...options, headers, cache: "no-store" }).catch(reworded("The server cannot be reached."));
  if (!reply.ok) throw new Refusal(reply.status, errorIn(await reply.text()) || reply.statusText);
  return reply;
}

export const read = async (path) => parse(await (await request(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).text());

function errorIn(body) {
  try {
    const { error } = JSON.parse(body.replace(/^data: /, ""));
    return error?.message ?? error ?? body;
  } catch {
    return body; // A proxy's page, perhaps.
  }
}

/** The text of each server-sent event. An error among them is thrown. */
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(reworded("The connection broke before the stream ended."));
  let unfinished = "";
  try {
    for (let part = await next(); !part.done; part = await next()) {
      const whole = (unfinished + part.value).split("\n\n");
      unfinished = whole.pop();
      for (const text of whole.map((event) => event.replace(/^data: /, ""))) {
        if (text.startsWith('{"error"') && !text.includes('"model_name":')) throw new Error(errorIn(text));
        yield text;
      }
    }
  } finally {
    reader.cancel().catch(() => {}); // It has failed already, if the connection broke.
  }
}
