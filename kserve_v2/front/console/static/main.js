// Polls the server, and shows the page that the address names.

import { forgetKey, hasKey, read, setKey } from "./api.js";
import { empty, show } from "./dom.js";
import { record } from "./history.js";
import { keyPage } from "./key-page.js";
import { mainVersion, navigation, overview } from "./model-list.js";
import { modelPage } from "./model-page.js";

const POLL_MS = 1000;
const [main, nav, connection] = ["main", "nav", "#connection"].map((each) => document.querySelector(each));

let server = null;
let shown = {};

/** A page is built again only when its subject changes, so that typing and focus survive polls. */
function open(identity, build) {
  if (identity === shown.identity) return;
  shown.leaving?.abort();
  const leaving = new AbortController();
  shown = { ...shown, identity, leaving, page: build(leaving.signal) };
  show(main, shown.page.parts);
}

function render() {
  if (!server) return;
  const address = new URLSearchParams(location.hash.slice(1));
  const [name, version] = [address.get("model"), address.get("version")];
  const entry = mainVersion(server.models.filter((each) => each.name === name && (!version || each.version === version)));
  const states = JSON.stringify([name, server.models.map((each) => [each.name, each.version, each.state, each.reason])]);
  if (states !== shown.states) show(nav, navigation(server.models, name));
  shown.states = states;

  if (name === null) open(states, () => overview(server));
  else if (entry) open(JSON.stringify([name, entry.version, entry.copy]), (leaving) => modelPage(entry, server, leaving));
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
  try {
    server = await read("ui/api/server");
    connection.hidden = true;
    record(server);
    render();
  } catch (error) {
    connection.hidden = error.status === 401;
    if (error.status === 401) return askForKey();
    show(connection, `The server is not answering (${error.message}). Trying again.`);
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  render();
  main.focus({ preventScroll: true });
});
poll();
