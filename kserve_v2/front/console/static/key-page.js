// Asks for the API key.

import { card, html, notice } from "./dom.js";

export function keyPage(wasWrong, accept) {
  const box = html("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off", "aria-label": "API key" });
  function onsubmit(event) {
    event.preventDefault();
    accept(box.value.trim());
  }
  const form = html("form", { class: "field", onsubmit },
    html("p", { class: "muted" }, "Enter the key that this server was started with. It is kept until you close the tab."),
    box, wasWrong && notice("bad", "That key is wrong."), html("button", { class: "primary" }, "Unlock"));
  queueMicrotask(() => box.focus());
  return html("div", { class: "gate" }, card("This server needs its API key", null, form));
}
