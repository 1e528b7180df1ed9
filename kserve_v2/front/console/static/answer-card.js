// Sends a call, and shows its answer as it arrives.

import { Refusal, events, request } from "./api.js";
import { fetchOptions, filesOf, wireOf } from "./call.js";
import { card, empty, html, notice, show } from "./dom.js";
import { checkReadable } from "./file-picker.js";
import { bytes, clipped, count, duration } from "./format.js";
import { outputView, outputsIn, valueText } from "./output-views.js";
import { copyButton, downloadButton } from "./sharing.js";
import { taskView } from "./task-views.js";

const MOST_REPLIES_SHOWN = 200;
const MOST_STREAM_CHARACTERS = 200e6;
const PAINT_MS = 100;

const timing = (name, text) => html("div", {}, html("dt", {}, name), html("dd", {}, text));

function serverTimings(reply) {
  const found = (reply.headers.get("server-timing") ?? "").matchAll(/(queue|compute);dur=([\d.]+)/g);
  return [...found].map(([, name, ms]) => timing(name === "queue" ? "Queue" : "Compute", duration(Number(ms))));
}

const streamedReply = (outputs) =>
  html("li", {}, outputs.map(({ name, value }) => [html("span", { class: "muted" }, `${name} `), valueText(value), " "]));

export function answerCard() {
  const status = html("span", { role: "status" });
  const timings = html("dl", { class: "timings" });
  const body = html("div", { class: "fields" }, empty("No answer yet", "Send the request to see its outputs and timing."));
  const setStatus = (kind, text) => show(status, html("span", { class: `pill ${kind}` }, text));
  let [replies, fileName] = [[], ""]; // the text of each, as it came
  const sharing = html("span", { class: "row", hidden: true },
    copyButton(() => replies.join("\n")), downloadButton("Download", () => new File([replies.join("\n")], fileName)));

  function fail(error) {
    if (error.name === "AbortError") return setStatus("wait", "Stopped");
    setStatus("bad", error instanceof Refusal ? `Error ${error.status}` : "Error");
    body.append(notice("bad", clipped(error.message)));
  }

  async function follow(call, reply, outputsOf, showTimings) {
    const written = html("p", { class: "field written", hidden: call.model.task !== "generate" });
    const list = html("ol", { class: "replies mono", tabindex: 0 });
    const note = html("p", { class: "field muted", hidden: true }, `These are the last ${MOST_REPLIES_SHOWN} replies. Copy and Download give them all.`);
    let [painted, characters] = [0, 0];
    function paint() {
      const wasAtEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - 4;
      list.append(...replies.slice(Math.max(painted, replies.length - MOST_REPLIES_SHOWN)).map((text) => streamedReply(outputsOf(text))));
      while (list.children.length > MOST_REPLIES_SHOWN) list.firstChild.remove();
      if (!written.hidden) written.append(replies.slice(painted).flatMap(outputsOf).flatMap(({ name, value }) => (name === "text_output" ? value : [])).join(""));
      painted = replies.length;
      list.start = painted - list.children.length + 1;
      if (wasAtEnd) list.scrollTop = list.scrollHeight;
      [note.hidden, sharing.hidden] = [list.start === 1, !painted];
      showTimings(timing("Replies", count(painted)));
    }

    show(body, written, list, note);
    setStatus("wait", "Streaming");
    // Painting each reply as it came would let a fast model freeze the page.
    const painter = setInterval(paint, PAINT_MS);
    try {
      for await (const text of events(reply)) {
        replies.push(text);
        if ((characters += text.length) > MOST_STREAM_CHARACTERS) {
          throw new Error(`The console stopped the stream after ${bytes(MOST_STREAM_CHARACTERS)}. Run the code to get all of it.`);
        }
      }
    } finally {
      clearInterval(painter);
      paint();
    }
  }

  function showWhole(call, reply, outputsOf) {
    const skipped = reply.headers.get("x-skipped-lines");
    let views;
    try {
      const outputs = outputsOf(replies[0]);
      const meaning = taskView(call, outputs);
      views = outputs.map(outputView);
      if (meaning) views = [meaning, html("details", {}, html("summary", { class: "field" }, "Outputs"), views)];
    } catch {
      views = html("div", { class: "field" }, html("pre", { tabindex: 0 }, clipped(replies[0]))); // A model may write its own reply.
    }
    show(body, skipped && notice("wait", `These lines of the file hold no data, and were skipped: ${skipped}.`), views);
    sharing.hidden = false;
  }

  /** Resolves to whether the call succeeded. */
  async function send(readCall, signal) {
    [timings, body].forEach((part) => show(part));
    [replies, sharing.hidden] = [[], true];
    setStatus("wait", "Waiting");
    try {
      const call = readCall();
      const wire = wireOf(call);
      await Promise.all(filesOf(call).map(checkReadable));
      const options = { method: "POST", signal, ...(await fetchOptions(wire)) };
      const began = performance.now();
      const reply = await request(wire.path, options);
      const outputsOf = (text) => outputsIn(text, call, wire);
      const showTimings = (more) => show(timings, serverTimings(reply), timing("Round trip", duration(performance.now() - began)), more);
      fileName = `${call.model.name}.${call.model.streaming ? "jsonl" : "json"}`;
      if (call.model.streaming) await follow(call, reply, outputsOf, showTimings);
      else {
        replies = [await reply.text()];
        showTimings();
        showWhole(call, reply, outputsOf);
      }
      setStatus("good", `${reply.status} OK`);
      return true;
    } catch (error) {
      fail(error);
      return false;
    } finally {
      // On a phone, the answer is below the form.
      if (element.getBoundingClientRect().top > innerHeight - 100) element.scrollIntoView({ behavior: "smooth", block: "nearest" });
    }
  }

  const element = card("Answer", html("div", { class: "row" }, sharing, status), timings, body);
  return { send, element };
}
