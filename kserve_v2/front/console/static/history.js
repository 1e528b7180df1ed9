// The last two minutes of traffic, as the differences between the server's totals.

export const WINDOW_SECONDS = 120;
const LEAST_SECONDS = 0.5;
export const EVERY_MODEL = "";

export const keyOf = (model) => JSON.stringify([model.name, model.version]);

const series = new Map(); // For each key: its points, and its last totals with their time.

export const pointsOf = (key) => series.get(key)?.points ?? [];

function changeOf(last, now) {
  const elapsed = now.seconds - last?.seconds;
  const change = Object.entries(now.totals).map(([name, total]) => [name, total - last?.totals[name]]);
  // Totals fall when the server starts again, and nothing is known of that time.
  const isKnown = elapsed > 0 && elapsed < WINDOW_SECONDS && change.every(([, each]) => !(each < -1e-6));
  return isKnown ? { ...Object.fromEntries(change), ...now.levels, elapsed } : { isGap: true };
}

/** With no `server`, it did not answer. What was not heard of gets a gap. */
export function record(server) {
  const at = performance.now() / 1000;
  const models = server ? [...server.models, ...server.chosen].filter((each) => each.totals) : [];
  const heard = new Map([...(server ? [[EVERY_MODEL, server]] : []), ...models.map((each) => [keyOf(each), each])]);
  for (const key of new Set([...series.keys(), ...heard.keys()])) {
    const now = heard.has(key) ? { ...heard.get(key), seconds: server.seconds } : undefined;
    const sinceLast = now?.seconds - series.get(key)?.last?.seconds;
    if (sinceLast > 0 && sinceLast < LEAST_SECONDS) continue; // Over so short a time, one call would be a spike.
    const recent = pointsOf(key).filter((point) => point.at > at - WINDOW_SECONDS);
    const points = [...recent, { ...(now ? changeOf(series.get(key)?.last, now) : { isGap: true }), at }];
    if (now || points.some((point) => !point.isGap)) series.set(key, { points, last: now });
    else series.delete(key);
  }
}
