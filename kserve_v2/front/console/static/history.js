// The last two minutes of traffic, as the differences between the server's totals.

export const WINDOW_SECONDS = 120;
export const EVERY_MODEL = "";
const NOTHING = { answered: 0, failed: 0, seconds: 0, queue_seconds: 0, batches: 0, batch_rows: 0, waiting: 0 };

export const keyOf = (model) => JSON.stringify([model.name, model.version]);

let points = new Map();
let previous = null;

export const pointsOf = (key) => points.get(key) ?? [];

export function record(server) {
  const elapsed = server.seconds - previous?.seconds;
  const before = new Map(previous?.models.map((model) => [keyOf(model), model]));
  previous = server;
  if (!(elapsed > 0 && elapsed < WINDOW_SECONDS)) return points.clear();

  const changes = new Map([[EVERY_MODEL, { ...NOTHING }]]);
  for (const model of server.models.filter((each) => each.totals)) {
    const old = before.get(keyOf(model))?.totals ?? model.totals;
    const change = { waiting: model.waiting };
    // Totals fall when the server starts again.
    for (const name in model.totals) change[name] = Math.max(0, model.totals[name] - old[name]);
    for (const name in change) changes.get(EVERY_MODEL)[name] += change[name];
    changes.set(keyOf(model), change);
  }
  const recent = (key) => pointsOf(key).filter((point) => point.at > server.seconds - WINDOW_SECONDS);
  points = new Map([...changes].map(([key, change]) => [key, [...recent(key), { ...change, elapsed, at: server.seconds }]]));
}
