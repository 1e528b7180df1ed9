// Chooses files, shows them, and lets them go again.

import { button, html, notify, show } from "./dom.js";
import { bytes } from "./format.js";
import { picture } from "./picture.js";

const MOST_SHOWN = 12;

/** A file that is not on the user's disk, so that code which reads it needs it downloaded. */
export const madeFile = (content, name) => Object.assign(new File([content], name), { isMadeHere: true });

function chip(file) {
  const element = html("span", { class: "file" }, html("span", {}, html("span", { class: "mono" }, file.name), " ", html("span", { class: "muted" }, bytes(file.size))));
  picture(file).then((found) => found && element.prepend(found.canvas));
  return element;
}

/** `label` names the control, and its place in the draft. */
export function filePicker({ text, label, draft, first = [], ...attributes }) {
  const input = html("input", { type: "file", hidden: true, "aria-label": label, onchange: () => choose([...input.files]), ...attributes });
  const remove = button("Remove", () => choose([]));
  const chosen = html("div", { class: "row" });
  const files = () => draft.files.get(label) ?? first;

  function describe() {
    const more = files().length - MOST_SHOWN;
    show(chosen, files().slice(0, MOST_SHOWN).map(chip), more > 0 && html("span", { class: "muted" }, `and ${more} more`));
    remove.hidden = !files().length;
  }

  function choose(given) {
    draft.files.set(label, given);
    input.value = ""; // Or choosing the same file again would raise no event.
    describe();
    notify(chosen);
  }

  /** Lets files be dropped on an element. */
  function catchDrops(element) {
    const onFiles = (then) => (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      then?.([...event.dataTransfer.files].slice(0, input.multiple ? undefined : 1));
    };
    element.addEventListener("dragover", onFiles());
    element.addEventListener("drop", onFiles(choose));
    return element;
  }

  describe();
  return { files, choose, catchDrops, chosen, open: () => input.click(), buttons: html("span", { class: "row" }, input, button(text, () => input.click()), remove) };
}

/** A browser keeps a page from reading a file that has changed since it was chosen. */
export async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  }
}
