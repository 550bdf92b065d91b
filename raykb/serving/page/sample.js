// A stored sample: its picture, its card, and the dialog in which it is mended.

import { announce, call, restore, send } from "./api.js";
import { bar, dialog, fileName, fixed, h, labelForm } from "./dom.js";

const PICTURES_KEPT = 500;
const pictures = new Map();

function pictureOf(id) {
  if (!pictures.has(id)) {
    const loading = send("GET", `samples/${id}/thumbnail`).then((response) => response.blob());
    loading.catch(() => pictures.delete(id));
    pictures.set(id, loading);
    if (pictures.size > PICTURES_KEPT) pictures.delete(pictures.keys().next().value);
  }
  return pictures.get(id);
}

/** Shows a blob, or the promise of one. A vector has none, and a browser can't draw every format. */
export function picture(blob) {
  const frame = h("span.picture");
  const missing = () => frame.replaceChildren(h("small", "No picture"));
  Promise.resolve(blob).then((data) => {
    const src = URL.createObjectURL(data);
    frame.append(h("img", { src, alt: "", onload: () => URL.revokeObjectURL(src), onerror: missing }));
  }, missing);
  return frame;
}

export const thumbnail = (id) => picture(pictureOf(id));

export function card(sample, ...details) {
  return h(
    "button.sample",
    { title: sample.uri, onclick: () => inspect(sample.id) },
    thumbnail(sample.id),
    h("b", sample.label),
    h("small", fileName(sample.uri)),
    details,
  );
}

/** An answer's neighbors, the weightiest first, with those that back its label marked. */
export function evidence(answer, count = Infinity) {
  const neighbors = answer.neighbors.toSorted((a, b) => b.weight - a.weight).slice(0, count);
  const weighed = (each) => [
    bar(each.weight / neighbors[0].weight, each.label === answer.label ? "for" : "against"),
    h("small.figures", h("span", `weight ${fixed(each.weight)}`), h("span", `distance ${fixed(each.distance)}`)),
  ];
  return h("div.samples", neighbors.map((each) => card(each, weighed(each))));
}

async function inspect(id) {
  const sample = await call("GET", `samples/${id}`);
  const edit = async (text, ...request) => {
    const edited = await call(...request);
    box.close();
    await announce(text, edited, ({ previous }) => restore(previous, [id]));
  };
  const relabel = (label) => edit(`Relabelled to ${label}.`, "PATCH", `samples/${id}`, { label });
  const remove = () => edit(`Removed ${fileName(sample.uri)}.`, "DELETE", `samples/${id}`);
  const facts = [
    ...sample.locations.slice(0, 5).map(({ uri }) => ["Seen at", uri]),
    ...Object.entries(sample.meta),
    ...(sample.decision ? [["By a person", sample.decision]] : []),
    ["Id", id],
  ];
  const box = dialog(
    h(
      "div.inspector",
      thumbnail(id),
      h(
        "div",
        h("h2", sample.label),
        h("dl", facts.map(([name, value]) => [h("dt", name), h("dd", value)])),
        labelForm("Label", "Relabel", "", relabel),
        h("button.danger.edits", { onclick: remove }, "Remove from the bank"),
      ),
    ),
  );
}
