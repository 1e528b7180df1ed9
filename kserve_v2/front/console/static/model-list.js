// The models' names and states, in the side bar and the overview.

import { charts } from "./charts.js";
import { card, empty, html, show, table } from "./dom.js";
import { count } from "./format.js";
import { EVERY_MODEL } from "./history.js";

export const linkTo = (name, version) => `#${new URLSearchParams({ model: name, ...(version && { version }) })}`;

function stateOf({ state, reason }) {
  if (state === "READY") return ["good", "Ready"];
  if (state === "LOADING") return ["wait", "Loading"];
  return reason === "unloaded" ? ["off", "Unloaded"] : ["bad", "Unavailable"];
}

export function statePill(entry) {
  const [kind, text] = stateOf(entry);
  return html("span", { class: `pill ${kind}` }, text);
}

/** The version that answers when none is named, or else the one that says why none does. */
export const mainVersion = (versions) => versions.findLast((entry) => entry.totals) ?? versions.at(-1);

export function navigation(models, chosen) {
  const link = (href, isCurrent, ...parts) => html("a", { href, "aria-current": isCurrent && "page" }, parts);
  const links = [...Map.groupBy(models, (entry) => entry.name)].map(([name, versions]) => {
    const [kind, text] = stateOf(mainVersion(versions));
    const dot = html("span", { class: `dot ${kind}`, role: "img", "aria-label": text, title: text });
    return link(linkTo(name), name === chosen, dot, html("span", { class: "name", title: name }, name));
  });
  return [link("#", chosen === null, "Overview"), links.length > 0 && html("h2", {}, "Models"), links];
}

export function overview({ models }) {
  const traffic = charts(EVERY_MODEL);
  const counts = models.map(() => [html("span"), html("span")]);
  const rows = models.map((entry, at) => [
    html("a", { href: linkTo(entry.name, entry.version) }, entry.name), entry.version,
    [statePill(entry), entry.state !== "LOADING" && stateOf(entry)[0] !== "off" && entry.reason && html("p", { class: "reason" }, entry.reason)],
    entry.platform, ...counts[at],
  ]);
  const list = rows.length
    ? table(["Model", "Version", "State", "Platform", "Answered", "Failed"], rows)
    : empty("No models are loaded", "Add one to the repository, or load one with POST /v2/repository/models/NAME/load.");

  function update(server) {
    traffic.update();
    server.models.forEach(({ totals }, at) =>
      ["answered", "failed"].forEach((name, column) => show(counts[at][column], totals && count(totals[name]))));
  }

  return { update, parts: [html("h1", {}, "Overview"), traffic.element, card("Models", null, list)] };
}
