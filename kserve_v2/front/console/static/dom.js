// Elements are built here and nowhere else. A string child is always a text node.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return show(element, children);
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the children. Those that are false or empty are left out. */
export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const shownFacts = new WeakMap();

/** Builds the children again only when the facts behind them change, so that focus survives polls. */
export function showIfChanged(element, facts, build) {
  if (shownFacts.get(element) !== JSON.stringify(facts)) show(element, build());
  shownFacts.set(element, JSON.stringify(facts));
}

export const card = (title, extra, ...body) =>
  html("section", { class: "card", "aria-label": title },
    html("header", {}, html("h2", {}, title), extra), body);

export const notice = (kind, text) =>
  html("p", { class: `notice ${kind}`, role: kind === "bad" ? "alert" : null }, text);

export const empty = (title, text, action) =>
  html("div", { class: "empty" }, html("strong", {}, title), html("p", {}, text), action);

export const tag = (text) => html("span", { class: "tag" }, text);

export const table = (headings, rows) =>
  html("div", { class: "scrolls" }, html("table", {},
    html("thead", {}, html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))))));

export const button = (label, onclick, attributes) => html("button", { type: "button", onclick, ...attributes }, label);

export const valuesBox = (name, text, attributes) =>
  html("textarea", { rows: Math.min(8, text.split("\n").length), spellcheck: "false", "aria-label": `Values of ${name}`, ...attributes }, text);

/** Tells the form that code has changed a control. */
export const notify = (control) => control.dispatchEvent(new Event("input", { bubbles: true }));

export function checkbox(label, checked) {
  const box = html("input", { type: "checkbox", checked });
  return [box, html("label", { class: "check" }, box, label)];
}

/** Buttons of which one is pressed. */
export function switcher(names, choose, first = names[0]) {
  const buttons = names.map((name) => button(name, () => press(name)));
  function press(name) {
    buttons.forEach((each, at) => each.setAttribute("aria-pressed", names[at] === name));
    choose(name);
  }
  press(first);
  return html("div", { class: "switcher", role: "group" }, buttons);
}
