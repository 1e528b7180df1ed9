// Live charts of traffic, and of the memory and loads of a server that loads on demand.

import { html, show, svg } from "./dom.js";
import { bytes, duration, rounded } from "./format.js";
import { WINDOW_SECONDS, pointsOf } from "./history.js";

const LEAST_SECONDS = 20;
const [WIDTH, HEIGHT] = [200, 50];
const perSecond = (value) => `${rounded(value)}/s`;

// A mean over no requests is NaN, as is anything while the server is silent. That leaves a gap.
const CHARTS = [
  {
    title: "Request rate", format: perSecond,
    read: (point) => (point.answered + point.failed + point.stopped) / point.elapsed,
    parts: ["failed", "stopped"].map((name) => ({ name, read: (point) => point[name] / point.elapsed })),
  },
  {
    title: "Mean latency", format: duration,
    read: (point) => (1000 * point.seconds) / point.answered,
    parts: [{ name: "queued", read: (point) => (1000 * point.queue_seconds) / point.answered }],
  },
  { title: "Mean batch size", format: rounded, read: (point) => point.batch_rows / point.batches },
  { title: "Queue depth", format: rounded, read: (point) => point.waiting },
];
const ON_DEMAND_CHARTS = [
  { title: "Memory of the models", format: bytes, read: (point) => point.memory_bytes, limit: (point) => point.limit_bytes },
  {
    title: "Loads", format: perSecond, read: (point) => point.loads / point.elapsed,
    parts: [{ name: "evicted", read: (point) => point.evictions / point.elapsed }],
  },
];

/** The unbroken stretches of a series, each as a list of [x, y]. */
function stretches(points, read, place) {
  const all = [[]];
  for (const point of points) {
    if (Number.isFinite(read(point))) all.at(-1).push(place(point.at, read(point)));
    else all.push([]);
  }
  return all.filter((stretch) => stretch.length);
}

function chart({ title, format, read, limit, parts = [] }, points) {
  const isUnknown = points.at(-1)?.isGap && points.length > 1;
  const latest = points.findLast((point) => Number.isFinite(read(point)));
  const peak = Math.max(0, ...points.map(read).filter(Number.isFinite));
  const top = Math.max(peak, ...parts.flatMap((part) => points.map(part.read)).filter(Number.isFinite));
  const now = points.at(-1)?.at;
  const span = Math.min(WINDOW_SECONDS, Math.max(LEAST_SECONDS, now - points[0]?.at || 0));
  const place = (at, value) => [WIDTH * (1 - (now - at) / span), HEIGHT * (1 - (0.9 * value) / (top || 1))];
  const line = (kind) => (stretch) =>
    svg("path", { class: stretch.length > 1 ? kind : `${kind} lone`, d: `M${stretch.join("L")}h0` });
  const area = (stretch) => svg("path", { class: "area", d: `M${stretch.join("L")}V${HEIGHT}H${stretch[0][0]}Z` });
  const main = stretches(points, read, place);
  const drawn = parts.filter((part) => points.some((point) => part.read(point) > 0));
  return html("figure", { class: "card chart", "aria-label": title },
    html("figcaption", { class: "muted" }, title),
    html("div", { class: "row" },
      html("strong", {}, latest && !isUnknown ? format(read(latest)) : "–"),
      limit && latest && html("span", { class: "muted" }, `of ${format(limit(latest))}`),
      !isUnknown && drawn.map((part) => html("span", { class: part.name }, `${format(part.read(latest))} ${part.name}`))),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      main.map(area), main.map(line("line")), drawn.map((part) => stretches(points, part.read, place).map(line(`line ${part.name}`)))),
    html("div", { class: "axis muted" },
      html("span", {}, `last ${Math.round(span)} s`), html("span", {}, latest ? `peak ${format(peak)}` : "nothing yet")));
}

export function charts() {
  const element = html("div", { class: "charts" });
  const update = (key, onDemand) => show(element, [...CHARTS, ...(onDemand ? ON_DEMAND_CHARTS : [])].map((each) => chart(each, pointsOf(key))));
  return { element, update };
}
