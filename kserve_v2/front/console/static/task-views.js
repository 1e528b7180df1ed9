// Answers shown as what they mean: a ranking, or an image with its labels or boxes.
// docs/reference/tasks.md gives each task's tensors.

import { html, svg } from "./dom.js";
import { count } from "./format.js";
import { bars } from "./output-views.js";
import { picture } from "./picture.js";

const [MOST_IMAGES, MOST_LISTED, COLOURS] = [12, 200, 6];

const fromJson = (value) => (typeof value === "string" ? JSON.parse(value) : value);
const listed = (pairs) => [
  bars(pairs.slice(0, MOST_LISTED)),
  pairs.length > MOST_LISTED && html("p", { class: "muted" }, `These are the first ${MOST_LISTED} of ${count(pairs.length)}. Copy and Download give them all.`),
];

function ranking({ document }, { score }) {
  const muted = (text) => html("span", { class: "muted" }, text);
  const ranked = [...score.flat().entries()].toSorted((a, b) => b[1] - a[1]);
  const pairs = ranked.map(([at, each], rank) => [[muted(`${rank + 1}. `), document.data[at], muted(` (document ${at + 1})`)], each]);
  return html("div", { class: "field", role: "group", "aria-label": "Ranking" }, listed(pairs));
}

/** `draw` gives what goes over the image, for the image's size. */
function figure(file, beside, draw) {
  const frame = html("div", { class: "frame" });
  picture(file).then((found) => {
    if (found) frame.append(found.canvas, draw ? svg("svg", { viewBox: `0 0 ${found.width} ${found.height}` }, draw(found)) : "");
  });
  return html("figure", { class: "field result", "aria-label": `Result for ${file.name}` }, frame, html("div", {}, beside));
}

function labelled(file, row, { labels, scores }) {
  // A model may also give the names and their scores as two outputs.
  const areNames = Array.isArray(labels[row]) && typeof labels[row][0] === "string" && scores;
  return figure(file, listed(areNames
    ? labels[row].map((label, at) => [label, scores[row][at]])
    : fromJson(labels[row]).map(({ label, score }) => [label.toString(), score])));
}

function boxed(file, row, { objects }) {
  const found = fromJson(objects[row]).map(({ label, score, box: { xmin, ymin, xmax, ymax } }) => ({ label: label.toString(), score, xmin, ymin, xmax, ymax }));
  const names = [...new Set(found.map((each) => each.label))];
  const colour = ({ label }) => `colour-${names.indexOf(label) % COLOURS}`;
  const draw = ({ width, height }) => found.slice(0, MOST_LISTED).map((each) => {
    const size = Math.max(width, height) / 24;
    return svg("g", { class: colour(each) },
      svg("rect", { x: each.xmin, y: each.ymin, width: each.xmax - each.xmin, height: each.ymax - each.ymin }),
      svg("text", { x: each.xmin + size / 4, y: each.ymin + size, "font-size": size }, each.label));
  });
  const pairs = found.map((each) => [[html("span", { class: `dot ${colour(each)}` }), " ", each.label], each.score]);
  return figure(file, found.length ? listed(pairs) : html("p", { class: "muted" }, "No objects were found."), draw);
}

const eachImage = (view) => ({ image }, outputs) => image.files.length <= MOST_IMAGES && image.files.map((file, row) => view(file, row, outputs));

const VIEWS = { rerank: ranking, "classify-image": eachImage(labelled), "detect-objects": eachImage(boxed) };

/** Nothing, if the task has no view, or if the call or its answer is not what the task describes. */
export function taskView({ model, inputs }, outputs) {
  try {
    return VIEWS[model.task]?.(
      Object.fromEntries(inputs.map((input) => [input.name, input])), Object.fromEntries(outputs.map(({ name, value }) => [name, value])));
  } catch {
    return null;
  }
}
