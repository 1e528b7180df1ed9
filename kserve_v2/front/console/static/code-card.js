// The form's call as code to copy.

import { curlCode } from "./curl-code.js";
import { card, html, switcher } from "./dom.js";
import { clipped } from "./format.js";
import { pythonCode } from "./python-code.js";

const WRITERS = { curl: curlCode, Python: pythonCode };

export function codeCard(readCall, server) {
  const block = html("pre", { class: "code", tabindex: 0 });
  const copyButton = html("button", { type: "button", onclick: copy }, "Copy");
  let language, code;

  function update() {
    copyButton.textContent = "Copy";
    try {
      code = WRITERS[language](readCall(), server);
    } catch (error) {
      code = `# ${error.message.replace(/\s+/g, " ")}`;
    }
    block.textContent = clipped(code);
  }

  async function copy() {
    try {
      await navigator.clipboard.writeText(code);
      copyButton.textContent = "Copied";
    } catch {
      block.textContent = code; // Browsers keep the clipboard from pages on plain HTTP.
      getSelection().selectAllChildren(block);
      copyButton.textContent = "Press Ctrl+C";
    }
  }

  const languages = switcher(Object.keys(WRITERS), (name) => {
    language = name;
    update();
  });
  return { update, element: card("Code", html("div", { class: "row" }, languages, copyButton), block) };
}
