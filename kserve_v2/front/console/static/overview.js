// The traffic of the whole server, and a page of its models.

import { charts } from "./charts.js";
import { button, card, empty, html, show, showIfChanged, table } from "./dom.js";
import { bytes, count } from "./format.js";
import { EVERY_MODEL } from "./history.js";
import { STATES, faultOf, linkTo, statePill } from "./states.js";

const TRAFFIC = {
  Answered: ({ totals }) => totals && count(totals.answered),
  Failed: ({ totals }) => totals && count(totals.failed),
  Stopped: ({ totals }) => totals && count(totals.stopped),
};
const RESIDENCY = {
  Memory: (entry) => "memory_bytes" in entry && bytes(entry.memory_bytes),
  Loads: ({ loads }) => loads && count(loads),
  Evictions: ({ loads, evictions }) => loads && count(evictions),
};

function modelTable(models, figures, cells) {
  return table(["Model", "Version", "State", "Platform", ...Object.keys(figures)], models.map((entry, at) => [
    html("a", { href: linkTo(entry.name, models.some((each) => each !== entry && each.name === entry.name) && entry.version) }, entry.name),
    entry.version, [statePill(entry), faultOf(entry) && html("p", { class: "reason" }, entry.reason)], entry.platform, ...cells[at],
  ]));
}

/** `listing` says which models are listed, and `list` changes it. */
export function overview(listing, list) {
  const traffic = charts();
  const [filters, body, pager] = [html("div", { class: "switcher", role: "group" }), html("div", { class: "models" }), html("footer", { class: "row" })];
  let cells = [];

  function update({ models, kinds, page, count: total, on_demand: onDemand }) {
    const figures = { ...(onDemand && RESIDENCY), ...TRAFFIC };
    traffic.update(EVERY_MODEL, onDemand);
    const offered = Object.keys(STATES).filter((kind) => kinds[kind] || kind === listing.kind);
    filters.hidden = offered.length < 2 && !listing.kind;
    showIfChanged(filters, [kinds, listing.kind], () => ["", ...offered].map((kind) =>
      button(kind ? `${STATES[kind][1]} ${count(kinds[kind] ?? 0)}` : "All", () => list({ kind }), { "aria-pressed": String(kind === listing.kind) })));
    showIfChanged(body, [total > 0, onDemand, models.map((each) => [each.name, each.version, each.kind, each.reason, each.platform])], () => {
      cells = models.map(() => Object.keys(figures).map(() => html("span")));
      if (models.length) return modelTable(models, figures, cells);
      return total ? empty("No model matches", "Change the search or the filter.")
        : empty("No models are loaded", "Add one to the repository, or load one with POST /v2/repository/models/NAME/load.");
    });
    models.forEach((entry, at) => Object.values(figures).forEach((figure, column) => show(cells[at][column], figure(entry))));
    showIfChanged(pager, page, () => page.of > page.size && [
      html("span", { class: "muted" }, `${count(page.start + 1)} to ${count(Math.min(page.of, page.start + page.size))} of ${count(page.of)}`),
      button("Previous", () => list({ start: page.start - page.size }), { class: "aside", disabled: !page.start }),
      button("Next", () => list({ start: page.start + page.size }), { disabled: page.start + page.size >= page.of }),
    ]);
  }

  return { update, parts: [html("h1", {}, "Overview"), traffic.element, card("Models", filters, body, pager)] };
}
