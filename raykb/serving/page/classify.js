// An image, its answer, and the samples behind it.

import { announce, call, form, restore } from "./api.js";
import { bar, empty, fill, fixed, h, labelForm, latestOnly } from "./dom.js";
import { evidence, picture } from "./sample.js";

const chooser = h("input", { type: "file", "aria-label": "Choose an image", onchange: () => take(chooser.files[0]) });
const zone = h("label.drop");
const adding = h("div");
const result = h("section.result");
const latest = latestOnly();
let image;

export const element = h("div.split", h("aside", h("div.card", zone, adding)), result);

fill(zone, chooser, h("b", "Drop or paste an image"), h("small", "or click to choose one"));
fill(
  result,
  empty(
    "Every answer comes with its reasons",
    h("p", "Give it an image to see the label and the stored images that voted for it."),
    h("p", "If one of those is mislabelled, mend it there, and the answer changes at once."),
  ),
);

export async function take(file) {
  if (!file) return;
  image = file;
  fill(zone, chooser, picture(file), h("small", "Drop, paste or click for another"));
  chooser.value = "";
  fill(adding, h("h3.edits", "Add it to the bank"), labelForm("New or existing class", "Add", "", add));
  await update();
}

async function add(label) {
  const edited = await call("POST", "samples", form({ image, label }));
  await announce(`Added to ${label}.`, edited, ({ previous, ids }) => restore(previous, ids));
}

export async function update() {
  if (!image) return;
  result.ariaBusy = true;
  const asking = call("POST", "classify", form({ image })).catch((error) => ({ error }));
  const { predictions, error } = await latest(asking);
  result.ariaBusy = false;
  if (error) return fill(result, empty("No answer", h("p", error.message)));
  const [answer] = predictions;
  fill(
    result,
    h("div.card.answer", verdict(answer), scores(answer)),
    h("div.heading", h("h2", "The samples behind this answer"), h("small.edits", "Click one to mend it")),
    evidence(answer),
  );
}

function verdict({ label, confidence, unknown, version }) {
  const sure =
    confidence === null
      ? "The bank has too few images or classes to give a confidence"
      : `${Math.min(99, Math.round(confidence * 100))}% confident`;
  return h(
    "div",
    h("small", unknown ? "Fits no class well. The nearest is" : "Answer"),
    h("h1", label),
    h("p", unknown ? h("span.chip.warning", "unknown") : h("span.chip", sure), h("small", `version ${version}`)),
  );
}

function scores(answer) {
  // JavaScript puts keys that look like numbers first, whatever order they came in.
  const best = Object.entries(answer.scores).sort(([, a], [, b]) => b - a);
  const named = answer.name_scores;
  const signed = (part) => (part < 0 ? "" : "+") + fixed(part);
  const line = ([label, score]) => [
    h("span", label),
    bar(score / best[0][1], label === answer.label ? "for" : "against"),
    h("small", fixed(score), Object.hasOwn(named, label) ? ` (name ${signed(named[label])})` : ""),
  ];
  return h("div.scores", best.map(line));
}
