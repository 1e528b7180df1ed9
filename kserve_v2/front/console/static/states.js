// A model's state, as a word and a colour.

import { html } from "./dom.js";

export const STATES = {
  ready: ["good", "Ready"], loading: ["wait", "Loading"], unloaded: ["off", "Unloaded"], failed: ["bad", "Unavailable"],
  unknown: ["off", "Server unreachable"],
};

export const linkTo = (name, version) => `#${new URLSearchParams({ model: name, ...(version && { version }) })}`;

export const statePill = ({ kind }) => html("span", { class: `pill ${STATES[kind][0]}` }, STATES[kind][1]);

export const stateDot = ({ kind }) =>
  html("span", { class: `dot ${STATES[kind][0]}`, role: "img", "aria-label": STATES[kind][1], title: STATES[kind][1] });

/** Why it is not serving, or why its new copy is not. */
export const faultOf = ({ kind, reason }) => (kind === "failed" || kind === "ready") && reason;

/** The version that answers when none is named, or else the one that says why none does. */
export const mainVersion = (versions) => versions.find((entry) => entry.is_default) ?? versions.at(-1);

/** What is left of the last answer once the server has stopped giving them. */
export function withUnknownStates(server) {
  const unknown = (entry) => ({ ...entry, kind: "unknown" });
  const models = server.models.map(unknown);
  const unlisted = server.chosen.filter(({ name }) => !models.some((entry) => entry.name === name)).map(unknown);
  return { ...server, kinds: {}, models, chosen: [...models, ...unlisted] }; // Any of them may be opened meanwhile.
}
