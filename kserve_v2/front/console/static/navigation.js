// The side bar: a page of the models' names, and a search among all of them.

import { html, showIfChanged } from "./dom.js";
import { count } from "./format.js";
import { linkTo, mainVersion, stateDot } from "./states.js";

const MOST_WITHOUT_SEARCH = 12;

/** `list` asks the server for other models. */
export function navigation(list) {
  const [top, links] = [html("div", { class: "links" }), html("div", { class: "links" })];
  const search = html("input", { type: "search", placeholder: "Find a model", "aria-label": "Find a model", oninput: () => list({ find: search.value.trim() }) });
  const link = (href, isCurrent, ...parts) => html("a", { href, "aria-current": isCurrent && "page" }, parts);

  function update(server, chosen) {
    const isListed = server.models.some((entry) => entry.name === chosen);
    const entries = isListed ? server.models : [...server.chosen.filter((entry) => entry.name === chosen), ...server.models];
    const named = [...Map.groupBy(entries, (entry) => entry.name).values()].map(mainVersion);
    const more = server.page.of - new Set(server.models.map((entry) => entry.name)).size;
    search.hidden = server.count <= MOST_WITHOUT_SEARCH && !search.value;
    showIfChanged(top, [chosen === null], () => link("#", chosen === null, "Overview"));
    showIfChanged(links, [chosen, more, named.map((each) => [each.name, each.kind])], () => [
      named.map((each) => link(linkTo(each.name), each.name === chosen, stateDot(each), html("span", { class: "name", title: each.name }, each.name))),
      more > 0 && html("p", { class: "muted" }, `and ${count(more)} more`),
    ]);
  }

  return { update, parts: [top, html("h2", {}, "Models"), search, links] };
}
