// One version of one model: the one that is named, or else the one that answers.

import { read, request } from "./api.js";
import { charts } from "./charts.js";
import { chat, canChat } from "./chat.js";
import { details } from "./details.js";
import { button, card, empty, html, notice, show, showIfChanged, switcher, tag } from "./dom.js";
import { stringify } from "./exact-json.js";
import { bytes, count, plural } from "./format.js";
import { keyOf } from "./history.js";
import { faultOf, linkTo, mainVersion, statePill } from "./states.js";
import { tryIt } from "./try-it.js";

function manner(model) {
  if (model.streaming) return "streaming";
  if (model.sequences) return "sequences";
  return model.max_batch_size > 0 && `batches of up to ${model.max_batch_size} rows`;
}

const figuresOf = ({ totals, memory_bytes: memory, loads, evictions }) => [
  totals && `${count(totals.answered)} answered`, totals?.failed && `${count(totals.failed)} failed`, totals?.stopped && `${count(totals.stopped)} stopped`,
  memory && bytes(memory), loads && plural(loads, "load"), loads && plural(evictions, "eviction"),
].filter(Boolean).join(" · ");

/** Looking at a model must not load it, since that may evict another. */
function notServing(name, kind, onDemand) {
  if (!onDemand || kind === "loading" || kind === "unknown") return empty("This model is not serving", "Its form and charts appear once it loads.");
  const fault = html("div", { class: "field" });
  const load = button(kind === "failed" ? "Try again" : "Load it now", async () => {
    load.disabled = true;
    await request(`v2/models/${encodeURIComponent(name)}`).catch((error) => {
      show(fault, notice("bad", error.message));
      load.disabled = false;
    });
  }, { class: "primary" });
  return [empty("This model is not loaded", "It loads on its first call. Its form appears then.", load), fault];
}

export function modelPage(name, version, leaving) {
  const [state, facts, versions] = [html("span"), html("span", { class: "row" }), html("span", { class: "row versions" })];
  const [reason, body, totals] = [html("div"), html("div", { class: "stack" }), html("span", { class: "muted aside" })];
  const traffic = charts();
  let [asked, described, replaced] = [null, null, null];

  /** The form outlasts a reload or a restart that leaves the model's description the same. */
  async function describe(entry, server) {
    const model = await read(`ui/api/model?${new URLSearchParams({ name, version: entry.version })}`);
    if (!model.has_other_versions) model.version = ""; // Calls name a version only where there is a choice.
    if (stringify(model) === described) return;
    described = stringify(model);
    replaced?.abort();
    replaced = new AbortController();
    const ending = AbortSignal.any([leaving, replaced.signal]);
    const panels = {
      ...(canChat(model) && { Chat: chat(model, server, ending) }), "Try it": tryIt(model, server, ending), "Specs and settings": details(model),
    };
    const panel = html("div");
    show(facts, [entry.platform, model.task, manner(model)].filter(Boolean).map(tag));
    show(body, html("div", { class: "row" }, switcher(Object.keys(panels), (each) => show(panel, panels[each])), totals), panel);
  }

  function update(server) {
    const siblings = server.chosen.filter((each) => each.name === name);
    const entry = mainVersion(siblings.filter((each) => !version || each.version === version));
    const numbered = siblings.map((each) => each.version).filter(Boolean);
    traffic.update(keyOf(entry));
    traffic.element.hidden = !entry.totals && !described;
    show(totals, figuresOf(entry));
    showIfChanged(state, entry.kind, () => statePill(entry));
    showIfChanged(reason, [entry.kind, entry.reason], () => faultOf(entry) && notice(entry.kind === "ready" ? "wait" : "bad", entry.reason));
    showIfChanged(versions, [entry.version, numbered], () => numbered.map((each) =>
      html("a", { href: linkTo(name, each), "aria-current": each === entry.version && "page" }, `version ${each}`)));

    const copy = entry.kind !== "unknown" && entry.totals && JSON.stringify([entry.copy, numbered]);
    if (copy && copy !== asked) {
      describe(entry, server).catch((error) => {
        asked = null;
        if (!described) show(body, notice("bad", error.message));
      });
    } else if (!copy && !described) {
      showIfChanged(body, entry.kind, () => card("Try it", null, notServing(name, entry.kind, server.on_demand)));
    }
    asked = copy;
  }

  return { update, parts: [html("header", { class: "row" }, html("h1", {}, name), state, facts, versions), reason, traffic.element, body] };
}
