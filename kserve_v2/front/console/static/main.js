// Polls the server, and shows the page that the address names.

import { forgetKey, hasKey, read, setKey } from "./api.js";
import { empty, show } from "./dom.js";
import { record } from "./history.js";
import { keyPage } from "./key-page.js";
import { modelPage } from "./model-page.js";
import { navigation } from "./navigation.js";
import { overview } from "./overview.js";
import { mainVersion, withUnknownStates } from "./states.js";

const POLL_MS = 1000;
const [main, nav, connection] = ["main", "nav", "#connection"].map((each) => document.querySelector(each));

const listing = { find: "", kind: "", start: 0 }; // which of the models the server is to list
const list = (changes) => {
  Object.assign(listing, { start: 0 }, changes);
  poll();
};
const sideBar = navigation(list);
let [server, shown, timer, polls] = [null, {}, null, 0];

const address = () => new URLSearchParams(location.hash.slice(1));

/** A page is built again only when its subject changes, so that typing and focus survive polls. */
function open(identity, build) {
  if (identity === shown.identity) return;
  shown.leaving?.abort();
  const leaving = new AbortController();
  shown = { identity, leaving, page: build(leaving.signal) };
  show(main, shown.page.parts);
}

function render() {
  const [name, version] = [address().get("model"), address().get("version")];
  const versions = server.chosen.filter((each) => each.name === name && (!version || each.version === version));
  if (!nav.firstChild) show(nav, sideBar.parts);
  sideBar.update(server, name);

  if (name === null) open("overview", () => overview(listing, list));
  else if (mainVersion(versions)) open(JSON.stringify([name, version]), (leaving) => modelPage(name, version, leaving));
  else open("unknown", () => ({ parts: empty("No such model", "It may have been removed. Choose another from the list.") }));
  shown.page.update?.(server);
  document.title = `${name ?? "Overview"} · ${server.name}`;
  show(document.querySelector("#server-name"), server.name);
  show(document.querySelector("#server-version"), server.version);
}

function askForKey() {
  shown.leaving?.abort();
  [server, shown] = [null, {}];
  show(nav);
  show(main, keyPage(hasKey(), (key) => {
    setKey(key);
    show(main);
    poll();
  }));
  forgetKey();
}

async function poll() {
  clearTimeout(timer);
  const turn = ++polls;
  const query = new URLSearchParams({ model: address().get("model") ?? "", ...listing });
  const answer = await read(`ui/api/server?${query}`).catch((error) => error);
  if (turn !== polls) return; // A newer question is on its way.
  const hasFailed = answer instanceof Error;
  connection.hidden = !hasFailed || answer.status === 401;
  if (answer.status === 401) return askForKey();
  timer = setTimeout(poll, POLL_MS);
  if (hasFailed) show(connection, `The server is not answering${answer.status ? ` (${answer.message})` : ""}. Trying again.`);
  record(hasFailed ? null : answer);
  server = hasFailed ? server && withUnknownStates(server) : answer;
  if (server) render();
}

addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  if (server) poll();
});
poll();
