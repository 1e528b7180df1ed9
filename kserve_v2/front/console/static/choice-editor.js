// Edits an input that is one of a few values.

import { html } from "./dom.js";
import { stringify } from "./exact-json.js";

/** The values that a JSON Schema allows, if it lists them. */
export function choicesOf(schema) {
  const parts = (schema.anyOf ?? [schema]).filter((part) => part.type !== "null");
  const lists = parts.map((part) => part.enum ?? ("const" in part ? [part.const] : part.type === "boolean" && [true, false]));
  return lists.every(Boolean) && lists.flat();
}

export const choiceText = (value) => (typeof value === "string" ? value : stringify(value));

export function choiceEditor({ name, schema, sample, json }, { keep }) {
  const choices = choicesOf(schema);
  const asElement = (value) => (json ? stringify(value) : value);
  const select = keep("choice", html("select", { "aria-label": `Value of ${name}` }, choices.map((value) =>
    html("option", { value: stringify(value), selected: choiceText(asElement(value)) === sample.data[0] }, choiceText(value)))));
  const read = () => ({ json: choices[select.selectedIndex], data: [asElement(choices[select.selectedIndex])], shape: [1] });
  return { read, parts: select };
}
