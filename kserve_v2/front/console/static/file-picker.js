// A file input that matches the other buttons, and can be cleared.

import { html, show } from "./dom.js";

export function filePicker(text, label, attributes) {
  const input = html("input", { type: "file", hidden: true, "aria-label": label, oninput: describe, ...attributes });
  const chosen = html("span", { class: "row" });
  const files = () => [...input.files];

  function clear() {
    input.value = "";
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function describe() {
    const names = files().map((file) => file.name).join(", ");
    show(chosen, names && [html("span", { class: "mono" }, names), html("button", { type: "button", onclick: clear }, "Remove")]);
  }

  const button = html("button", { type: "button", onclick: () => input.click() }, text);
  return { files, element: html("span", { class: "row" }, input, button, chosen) };
}
