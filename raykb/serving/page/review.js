// The audit's queue, worked by keyboard.

import { bank, call, refresh, restore } from "./api.js";
import { bar, counted, empty, fileName, fill, fixed, h, latestOnly, number, reporting, toast } from "./dom.js";
import { card, evidence, thumbnail } from "./sample.js";

const AUDITED_UNASKED = 20000; // Samples. A larger audit takes the server's cores for minutes.

const status = h("div.heading");
const stage = h("div");
const latest = latestOnly();
const history = []; // Decisions that can be undone, the last on top.
let queue = { findings: [] };
let current; // Stays put while the audit finds worse ones.
let working = Promise.resolve();
let polling;

export const element = h("div.review", status, stage);

/** One after another, so that quick keys each meet the sample that the last one brought up. */
const inTurn = (action) => () => (working = working.then(reporting(action)));

const decide = (decision) =>
  inTurn(async () => {
    if (!current || !bank.editable) return;
    const finding = current;
    const { id, label, suggested } = finding;
    const edited = await call("POST", "review", { decisions: [{ id, label, suggested, decision }] });
    const done = { accept: `Relabelled to ${suggested}.`, keep: `Kept as ${label}.`, remove: "Removed." };
    if (edited.changed) history.push({ finding, previous: edited.previous });
    toast(edited.changed ? done[decision] : `Skipped: ${edited.skipped[0]?.reason ?? "done already"}.`);
    current = following(1);
    await load();
    await refresh();
  });

const undo = inTurn(async () => {
  if (!history.length) return;
  const { finding, previous } = history.at(-1);
  await restore(previous, [finding.id]);
  history.pop();
  current = finding;
  toast("Undone.");
  await load();
  await refresh();
});

const step = (by) =>
  inTurn(() => {
    current = following(by);
    show();
  });

const KEYS = {
  a: decide("accept"),
  k: decide("keep"),
  r: decide("remove"),
  u: undo,
  arrowright: step(1),
  arrowleft: step(-1),
};

export function press(event) {
  const action = KEYS[event.key.toLowerCase()];
  // A key held down would decide on samples that nobody has seen.
  if (action && !(event.repeat && event.key.length === 1)) action();
}

function following(by) {
  const { findings } = queue;
  return findings.at((findings.findIndex(({ id }) => id === current?.id) + by) % findings.length);
}

async function audit(method) {
  await call(method, "audit");
  await update();
}

export const update = inTurn(load);

async function load() {
  queue = await call("GET", "review");
  if (queue.audit === "new" && bank.editable && queue.samples <= AUDITED_UNASKED) {
    Object.assign(queue, await call("POST", "audit"));
  }
  current = queue.findings.find(({ id }) => id === current?.id) ?? queue.findings[0];
  clearTimeout(polling);
  if (queue.audit === "running") polling = setTimeout(() => element.isConnected && update(), 1000);
  show();
}

function show() {
  const running = queue.audit === "running";
  fill(
    status,
    h("h2", queue.flagged ? `${counted(queue.flagged, "label")} to look at` : "Review"),
    queue.audit !== "new" && h("small", queue.reason ?? `${number(queue.checked)} of ${number(queue.samples)} checked`),
    running && bar(queue.checked / queue.samples, "for"),
    h("button.edits", { disabled: !history.length, onclick: undo }, "Undo", h("kbd", "U")),
    running
      ? h("button.edits", { onclick: () => audit("DELETE") }, "Stop the audit")
      : h("button.edits", { onclick: () => audit("POST") }, queue.audit === "new" ? "Run the audit" : "Audit again"),
  );
  const shown = current ? `${current.id} ${current.label}` : queue.audit;
  if (stage.dataset.shown !== shown) fill(stage, current ? finding(current) : nothing());
  stage.dataset.shown = shown;
}

function nothing() {
  if (queue.audit === "running") return empty("Auditing…", h("p", "Doubtful labels appear as they are found."));
  if (queue.audit === "done") return empty("Nothing to review", h("p", "The other samples speak against no label."));
  return empty("No audit yet", h("p", "It puts each sample to the vote of the others, and lists the labels that lose."));
}

function finding({ id, uri, label, suggested, score, near_duplicates: twins }) {
  const reasons = h("div");
  latest(call("GET", `samples/${id}/vote`)).then(
    (answer) => fill(reasons, answer.neighbors && evidence(answer, 6)),
    (error) => fill(reasons, h("small", error.message)),
  );
  const button = (kind, key, text) => h(kind, { onclick: KEYS[key] }, h("span", text), h("kbd", key.toUpperCase()));
  return [
    h(
      "div.card.finding",
      thumbnail(id),
      h(
        "div",
        h("small", { title: uri }, `${fileName(uri)} · score ${fixed(score)}`),
        h(
          "div.labels",
          h("div", h("small", "Labelled"), h("h1.given", label)),
          h("div", h("small", "Its neighbors say"), h("h1.suggested", suggested)),
        ),
        h(
          "div.row",
          button("button.primary.edits", "a", `Accept ${suggested}`),
          button("button.edits", "k", `Keep ${label}`),
          button("button.danger.edits", "r", "Remove"),
          h("button", { onclick: KEYS.arrowright }, "Skip", h("kbd", "→")),
        ),
      ),
    ),
    twins.length > 0 && [
      h("div.heading", h("h2", "Near-duplicates with another label")),
      h("div.samples", twins.map((twin) => card(twin))),
    ],
    h("div.heading", h("h2", "Its weightiest neighbors")),
    reasons,
  ];
}
