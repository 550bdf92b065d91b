// The commands that changed the bank, and going back to one.

import { announce, bank, call, restore } from "./api.js";
import { fill, h, latestOnly, number } from "./dom.js";

const MOST = 10000;
const latest = latestOnly();
let limit = 50;

export const element = h("div.history");

export async function update() {
  const { history } = await latest(call("GET", `history?limit=${limit}`));
  const served = history.findLast(({ version }) => version >= bank.version);
  const more = () => {
    limit = Math.min(MOST, 4 * limit);
    return update();
  };
  const columns = ["Version", "When", "Change", "Samples", ""];
  fill(
    element,
    h("div.heading", h("h2", "History"), h("small", "Restoring adds a version, so it can be undone too")),
    h(
      "div.card",
      h("table", h("tr", columns.map((name) => h("th", name))), history.map((entry) => row(entry, entry === served))),
    ),
    history.length === limit && limit < MOST && h("button", { onclick: more }, "Show more"),
  );
}

function row({ version, time, description, samples, tags }, isServed) {
  const onclick = async () =>
    announce(`Restored version ${version}.`, await restore(version), ({ previous }) => restore(previous));
  return h(
    "tr",
    h("td", version),
    h("td", new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })),
    h("td", description, tags.map((tag) => h("span.chip", tag))),
    h("td", number(samples)),
    h("td", isServed ? h("span.chip", "current") : h("button.edits", { onclick }, "Restore")),
  );
}
