// Sends a call, and shows its answer as it arrives.

import { Refusal, events, request } from "./api.js";
import { fetchOptions, nested, pathOf } from "./call.js";
import { card, empty, html, notice, show, tag } from "./dom.js";
import { parse, stringify } from "./exact-json.js";
import { clipped, count, duration, shapeText } from "./format.js";

const MOST_VALUES = 1000;
const MOST_REPLIES = 200;
const PAINT_MS = 100;

const output = (name, facts, text) =>
  html("div", { class: "field" },
    html("div", { class: "row" }, html("strong", { class: "mono" }, name), facts.map(tag)),
    html("pre", { tabindex: 0 }, clipped(text)));

const byRows = (value) =>
  Array.isArray(value?.[0]) ? `[${value.map((row) => stringify(row)).join(",\n ")}]` : stringify(value);

function tensorText({ shape, data }) {
  const values = data.flat(Infinity);
  if (!values.length) return "[]";
  if (values.length <= MOST_VALUES) return byRows(nested(values, shape));
  return `The first ${count(MOST_VALUES)} of ${count(values.length)} values:\n${stringify(values.slice(0, MOST_VALUES))}`;
}

const tensors = (text) =>
  (parse(text).outputs ?? []).map((each) => output(each.name, [each.datatype, shapeText(each.shape)], tensorText(each)));

/** A model may write its own reply at `/predictions`, in any form. */
function plainOutputs(text) {
  try {
    if (text.startsWith("{")) return Object.entries(parse(text)).map(([name, value]) => output(name, [], byRows(value)));
  } catch {
    // It is shown as it came.
  }
  return output("body", [], text);
}

function streamedReply(text) {
  const parts = (parse(text).outputs ?? []).map((each) => [html("span", { class: "muted" }, `${each.name} `), clipped(tensorText(each)), " "]);
  return html("li", {}, parts);
}

const timing = (name, text) => html("div", {}, html("dt", {}, name), html("dd", {}, text));

function serverTimings(reply) {
  const found = (reply.headers.get("server-timing") ?? "").matchAll(/(queue|compute);dur=([\d.]+)/g);
  return [...found].map(([, name, ms]) => timing(name === "queue" ? "Queue" : "Compute", duration(Number(ms))));
}

export function answerCard() {
  const status = html("span", { role: "status" });
  const timings = html("dl", { class: "timings" });
  const body = html("div", { class: "fields" }, empty("No answer yet", "Send the request to see its outputs and timing."));
  const setStatus = (kind, text) => show(status, html("span", { class: `pill ${kind}` }, text));

  function fail(error) {
    if (error.name === "AbortError") return setStatus("wait", "Stopped");
    setStatus("bad", error instanceof Refusal ? `Error ${error.status}` : "Error");
    body.append(notice("bad", error instanceof TypeError ? "The server cannot be reached." : clipped(error.message)));
    if (/^output .*UTF-8/s.test(error.message)) {
      body.append(notice("wait", "To see it here, choose base64 under Parameters and options."));
    }
  }

  async function follow(reply) {
    const list = html("ol", { class: "replies mono", tabindex: 0 });
    let [replies, unpainted] = [0, []];
    function paint() {
      list.append(...unpainted.splice(0).map(streamedReply));
      while (list.children.length > MOST_REPLIES) list.firstChild.remove();
      list.start = replies - list.children.length + 1;
      list.scrollTop = list.scrollHeight;
    }

    show(body, list);
    setStatus("wait", "Streaming");
    // Painting each reply as it came would let a fast model freeze the page.
    const painter = setInterval(paint, PAINT_MS);
    try {
      for await (const text of events(reply)) {
        if (text.startsWith('{"error"')) throw new Error(parse(text).error);
        replies += 1;
        if (unpainted.push(text) > MOST_REPLIES) unpainted.shift();
      }
    } finally {
      clearInterval(painter);
      paint();
    }
    return timing("Replies", count(replies));
  }

  /** Resolves to whether the call succeeded. */
  async function send(readCall, signal) {
    [timings, body].forEach((part) => show(part));
    setStatus("wait", "Waiting");
    try {
      const call = readCall();
      const options = { method: "POST", signal, ...fetchOptions(call) };
      const began = performance.now();
      const reply = await request(pathOf(call), options);
      const streamed = call.model.streaming && (await follow(reply));
      const text = streamed ? "" : await reply.text();
      show(timings, serverTimings(reply), timing("Round trip", duration(performance.now() - began)), streamed);
      if (!streamed) show(body, call.csv || call.plain ? plainOutputs(text) : tensors(text));
      setStatus("good", `${reply.status} OK`);
      return true;
    } catch (error) {
      fail(error);
      return false;
    }
  }

  return { send, element: card("Answer", status, timings, body) };
}
