// A conversation with a model that takes `messages`.

import { events, request } from "./api.js";
import { fetchOptions, wireOf } from "./call.js";
import { codeCard } from "./code-card.js";
import { button, card, empty, html, notice, show } from "./dom.js";
import { draftOf } from "./draft.js";
import { duration, plural } from "./format.js";
import { parameterFields } from "./option-fields.js";
import { outputsIn } from "./output-views.js";
import { copyButton } from "./sharing.js";

export const canChat = ({ task, inputs, sequences }) =>
  task === "generate" && !sequences && inputs.some((spec) => spec.name === "messages");

function bubble({ role, content, note }) {
  const text = html("p", {}, content);
  const footer = html("div", { class: "row muted" }, note && [note, copyButton(() => content)]);
  return html("li", { class: role, "aria-label": role === "user" ? "You" : "The model" }, text, footer);
}

export function chat(model, server, leaving) {
  const streamed = { ...model, streaming: true }; // Any model can answer as a stream.
  const draft = draftOf(`${model.name}/chat`);
  const spec = model.inputs.find((each) => each.name === "messages");
  const outputs = ["text_output", "finish_reason", "completion_tokens"].filter((name) => model.outputs.some((each) => each.name === name));
  const box = draft.keep("message", html("textarea", { rows: 1, class: "text", placeholder: "Write a message", "aria-label": "Message" }));
  const system = draft.keep("system", html("textarea", { rows: 2, class: "text", placeholder: "None" }));
  const parameters = parameterFields(model, draft);
  const [list, fault] = [html("ol", { class: "turns", role: "log", tabindex: 0 }), html("div", { class: "field" })];
  const sendButton = html("button", { class: "primary" }, "Send");
  const stop = button("Stop", () => running.abort(), { hidden: true });
  let running = null;
  const turns = () => draft.get("turns") ?? [];

  function callWith(content) {
    const messages = [
      ...(system.value.trim() ? [{ role: "system", content: system.value }] : []),
      ...turns().map((turn) => ({ role: turn.role, content: turn.content })), { role: "user", content },
    ];
    const input = { name: "messages", datatype: "BYTES", shape: spec.shape.map(() => 1), data: [JSON.stringify(messages)] };
    const json = spec.json && { json: spec.shape.join() === "1" ? messages : [messages] };
    return { model: streamed, inputs: [{ ...input, ...json }], outputs, parameters: parameters.read() };
  }

  function showTurns(all) {
    draft.set("turns", all);
    show(list, all.length ? all.map(bubble) : html("li", {}, empty("No messages yet", "Enter sends, and Shift+Enter starts a new line.")));
    list.scrollTop = list.scrollHeight;
  }

  /** Fills in the answer as it arrives. Resolves to a note on how it ended. */
  async function listen(call, answer, signal) {
    const [wire, began, facts] = [wireOf(call), performance.now(), {}];
    const text = list.lastChild.firstChild;
    for await (const event of events(await request(wire.path, { method: "POST", signal, ...(await fetchOptions(wire)) }))) {
      const reply = Object.fromEntries(outputsIn(event, call, wire).map(({ name, value }) => [name, [value].flat(Infinity).join("")]));
      const wasAtEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - 4;
      answer.content += reply.text_output ?? "";
      text.append(reply.text_output ?? "");
      if (wasAtEnd) list.scrollTop = list.scrollHeight;
      Object.assign(facts, reply);
    }
    const tokens = facts.completion_tokens && plural(Number(facts.completion_tokens), "token");
    return [tokens, duration(performance.now() - began), facts.finish_reason === "length" && "cut off at the length limit"].filter(Boolean).join(" · ");
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (running || !box.value.trim()) return;
    const [before, question, answer] = [turns(), { role: "user", content: box.value }, { role: "assistant", content: "" }];
    const setMessage = (text) => draft.set("message", (box.value = text));
    running = new AbortController();
    [stop.hidden, sendButton.hidden] = [false, true];
    show(fault);
    try {
      const call = callWith(question.content);
      setMessage("");
      showTurns([...before, question, answer]);
      answer.note = await listen(call, answer, AbortSignal.any([running.signal, leaving]));
    } catch (error) {
      answer.note = answer.content && (error.name === "AbortError" ? "Stopped" : "Broken off");
      if (error.name !== "AbortError") show(fault, notice("bad", error.message));
    }
    // A question that got no answer goes back into the box, to be sent again.
    if (!answer.note) setMessage(box.value === question.content || !box.value ? question.content : `${question.content}\n${box.value}`);
    showTurns(answer.note ? [...before, question, answer] : before);
    [running, stop.hidden, sendButton.hidden] = [null, true, false];
    code.update();
  }

  box.addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && onsubmit(event));
  const code = codeCard(() => callWith(box.value || "Hello"), server);
  const clear = button("New chat", () => {
    if (running) return;
    showTurns([]);
    code.update();
  });
  showTurns(turns());
  code.element.classList.add("wide");
  return html("div", { class: "columns chat", oninput: code.update },
    card("Conversation", clear, list, fault, html("form", { class: "composer", onsubmit }, box, sendButton, stop)),
    card("Options", null, html("label", { class: "field" }, html("span", { class: "muted" }, "System prompt"), system), parameters.element),
    code.element);
}
