// Buttons that copy or download text. The text is made only when one is pressed.

import { button, html } from "./dom.js";

const CONFIRM_MS = 1500;

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on plain HTTP has no `navigator.clipboard`.
  const box = document.body.appendChild(html("textarea", { class: "unseen" }, text));
  box.select();
  const isDone = document.execCommand("copy");
  box.remove();
  if (!isDone) throw new Error("the browser refused");
}

export function copyButton(getText) {
  const element = button("Copy", async () => {
    element.textContent = await copy(getText()).then(() => "Copied", () => "Not allowed");
    setTimeout(() => (element.textContent = "Copy"), CONFIRM_MS);
  });
  return element;
}

/** `getFile` gives a File, or a promise of one. */
export const downloadButton = (label, getFile) => button(label, async () => {
  const file = await getFile();
  // With no type, the browser would add ".txt" to some names.
  const link = html("a", { href: URL.createObjectURL(new Blob([file], { type: "application/octet-stream" })), download: file.name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});
