// The form, its answer and its code, side by side.

import { answerCard } from "./answer-card.js";
import { codeCard } from "./code-card.js";
import { card, html } from "./dom.js";
import { requestForm } from "./request-form.js";

/** `leaving` is a signal that ends a running call. */
export function tryIt(model, server, leaving) {
  const fields = requestForm(model);
  const answer = answerCard();
  const code = codeCard(fields.read, server);
  const stop = html("button", { type: "button", hidden: true, onclick: () => running.abort() }, "Stop");
  let running = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (running) return;
    running = new AbortController();
    stop.hidden = false;
    if (await answer.send(fields.read, AbortSignal.any([running.signal, leaving]))) fields.advance();
    running = null;
    stop.hidden = true;
    code.update();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }

  const form = html("form", { onsubmit, onkeydown, oninput: code.update }, fields.parts,
    html("footer", { class: "row" }, html("button", { class: "primary" }, "Send"), stop, html("kbd", {}, "Ctrl+Enter")));
  code.element.classList.add("wide");
  return html("div", { class: "columns" }, card("Request", fields.csvButton, form), answer.element, code.element);
}
