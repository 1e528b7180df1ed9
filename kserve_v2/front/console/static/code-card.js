// The form's call as code to copy, with the files that the code reads.

import { filesOf } from "./call.js";
import { curlCode } from "./curl-code.js";
import { card, html, show, switcher } from "./dom.js";
import { pythonCode } from "./python-code.js";
import { copyButton, downloadButton } from "./sharing.js";

const WRITERS = { curl: curlCode(false), "v2 curl": curlCode(true), Python: pythonCode };
let language = "curl"; // It stays chosen from one model to the next.

export function codeCard(readCall, server) {
  const block = html("pre", { class: "code", tabindex: 0 });
  const downloads = html("div", { class: "row downloads" });

  function update() {
    const files = new Map();
    function attach(name, getText) {
      files.set(name, async () => new File([await getText()], name));
      return name;
    }

    try {
      const call = readCall();
      block.textContent = WRITERS[language](call, server, attach);
      for (const file of filesOf(call)) if (file.isMadeHere) files.set(file.name, () => file);
    } catch (error) {
      block.textContent = `# ${error.message.replace(/\s+/g, " ")}`;
    }
    show(downloads, files.size > 0 && html("span", { class: "muted" }, "Save this where you run the code:"),
      [...files].map(([name, getFile]) => downloadButton(`Download ${name}`, getFile)));
  }

  const languages = switcher(Object.keys(WRITERS), (name) => {
    language = name;
    update();
  }, language);
  return { update, element: card("Code", html("div", { class: "row" }, languages, copyButton(() => block.textContent)), downloads, block) };
}
