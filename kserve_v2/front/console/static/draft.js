// What was typed into a model's form. It outlasts a reload, and goes when the tab closes.

import { ROOT } from "./api.js";

const drafts = new Map();

function newDraft(key) {
  let values = new Map(JSON.parse(sessionStorage.getItem(key) ?? "[]"));

  function store() {
    sessionStorage.removeItem(key); // If the new text does not fit, the old must not come back.
    try {
      if (values.size) sessionStorage.setItem(key, JSON.stringify([...values]));
    } catch {
      // The storage is full. The draft lasts until a reload.
    }
  }

  const draft = {
    files: new Map(), // A browser cannot store these, so they last only until a reload.
    get: (name) => values.get(name),
    isEmpty: () => !values.size && !draft.files.size,
    set(name, value) {
      values.set(name, value);
      store();
    },
    clear() {
      [values, draft.files] = [new Map(), new Map()];
      store();
    },
    /** Gives the control its last value, and notes each new one. */
    keep(name, control) {
      const property = control.type === "checkbox" ? "checked" : "value";
      const isOffered = !control.options || [...control.options].some((each) => each.value === values.get(name));
      if (values.has(name) && isOffered) control[property] = values.get(name);
      control.addEventListener("input", () => draft.set(name, control[property]));
      return control;
    },
  };
  return draft;
}

export function draftOf(modelName) {
  const key = `kserve-v2 draft ${ROOT.pathname} ${modelName}`;
  if (!drafts.has(key)) drafts.set(key, newDraft(key));
  return drafts.get(key);
}
