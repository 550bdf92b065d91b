// The classes, and the samples of one a page at a time.

import { announce, bank, call } from "./api.js";
import { counted, dialog, empty, fill, h, labelForm, latestOnly, number } from "./dom.js";
import { card } from "./sample.js";

const PAGE = 48;
const CLASSES_SHOWN = 200;

const filter = h("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class", oninput: listClasses });
const classes = h("div.classes");
const samples = h("section");
const latest = latestOnly();
let chosen = null;
let cursors = [""]; // Where each page up to this one starts.

export const element = h("div.split", h("aside", h("div.card", filter, classes)), samples);

function listClasses() {
  const wanted = filter.value.trim().toLowerCase();
  const found = Object.entries(bank.labels).filter(([label]) => label.toLowerCase().includes(wanted));
  const line = (label, count) =>
    h(
      "button",
      { "aria-current": label === chosen && "true", onclick: () => choose(label) },
      h("span", label ?? "All samples"),
      h("small", number(count)),
    );
  fill(
    classes,
    line(null, bank.samples),
    found.slice(0, CLASSES_SHOWN).map((each) => line(...each)),
    found.length > CLASSES_SHOWN && h("small", `Type to find the other ${number(found.length - CLASSES_SHOWN)}`),
  );
}

function choose(label) {
  chosen = label;
  return turn([""]);
}

function turn(to) {
  cursors = to;
  return update();
}

export async function update() {
  if (chosen !== null && !Object.hasOwn(bank.labels, chosen)) return choose(null);
  listClasses();
  const query = new URLSearchParams({ after: cursors.at(-1), limit: PAGE, ...(chosen !== null && { label: chosen }) });
  const page = await latest(call("GET", `samples?${query}`));
  if (!page.samples.length && cursors.length > 1) return turn(cursors.slice(0, -1));
  const first = (cursors.length - 1) * PAGE;
  fill(
    samples,
    h(
      "div.heading",
      h("h2", chosen ?? "All samples"),
      chosen !== null && h("button.edits", { onclick: () => askName(chosen) }, "Rename"),
      page.total > 0 && h("small", `${number(first + 1)}–${number(first + page.samples.length)} of ${number(page.total)}`),
      h("button", { disabled: cursors.length === 1, onclick: () => turn(cursors.slice(0, -1)) }, "Previous"),
      h("button", { disabled: !page.next, onclick: () => turn([...cursors, page.next]) }, "Next"),
    ),
    page.total ? h("div.samples.small", page.samples.map((each) => card(each))) : empty("The bank is empty"),
  );
}

function askName(label) {
  const rename = async (to) => {
    const edited = await call("PATCH", `samples?${new URLSearchParams({ label })}`, { label: to });
    box.close();
    chosen = to.trim();
    await announce(`Renamed ${label} to ${to}. History can take it back.`, edited);
  };
  const box = dialog(
    h("h2", `Rename ${label}`),
    h("p", `This moves ${counted(bank.labels[label], "sample")}. The name of another class merges the two.`),
    labelForm("New name", "Rename", "", rename),
  );
}
