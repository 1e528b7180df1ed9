// The form, its answer and its code, side by side.

import { answerCard } from "./answer-card.js";
import { codeCard } from "./code-card.js";
import { button, card, html, show } from "./dom.js";
import { draftOf } from "./draft.js";
import { requestForm } from "./request-form.js";

/** `leaving` is a signal that ends a running call. */
export function tryIt(model, server, leaving) {
  const draft = draftOf(model.name);
  const [parts, buttons] = [html("div"), html("span")];
  const stop = button("Stop", () => running.abort(), { hidden: true });
  const reset = button("Reset", () => {
    draft.clear();
    build();
    update();
  }, { class: "aside quiet", title: "Go back to the model's sample" });
  let fields, running;

  function build() {
    fields = requestForm(model, draft);
    show(parts, fields.parts);
    show(buttons, fields.buttons);
  }

  function update() {
    code.update();
    reset.hidden = draft.isEmpty();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (running) return;
    running = new AbortController();
    stop.hidden = false;
    if (await answer.send(fields.read, AbortSignal.any([running.signal, leaving]))) fields.advance();
    running = null;
    stop.hidden = true;
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }

  build();
  const answer = answerCard();
  const code = codeCard(() => fields.read(), server);
  const footer = html("footer", { class: "row" }, html("button", { class: "primary" }, "Send"), stop, html("kbd", {}, "Ctrl+Enter"), reset);
  const request = card("Request", buttons, html("form", { onsubmit, onkeydown, novalidate: true }, parts, footer));
  request.addEventListener("input", update);
  reset.hidden = draft.isEmpty();
  code.element.classList.add("wide");
  return html("div", { class: "columns" }, request, answer.element, code.element);
}
