// The frame around the four views: the token, the tabs, and keeping up with the bank.

import { bank, events, refresh, setToken } from "./api.js";
import * as browse from "./browse.js";
import * as classify from "./classify.js";
import { counted, empty, fill, h, reporting } from "./dom.js";
import * as past from "./history.js";
import * as review from "./review.js";

const VIEWS = new Map(Object.entries({ "#classify": classify, "#browse": browse, "#review": review, "#history": past }));
const POLL_MILLISECONDS = 2000;
const SUGGESTED_LABELS = 5000;

const main = document.querySelector("main");
const summary = document.getElementById("summary");
let view;

const route = reporting(async () => {
  if (location.hash.startsWith("#token=")) {
    setToken(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname);
    view = undefined;
  }
  if (!view) {
    try {
      await refresh();
    } catch (error) {
      if (error.status === 401) return askToken();
      setTimeout(route, POLL_MILLISECONDS);
      return fill(main, empty("Waiting for the server", h("p", error.message)));
    }
  }
  const hash = VIEWS.has(location.hash) ? location.hash : "#classify";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === hash ? "page" : null;
  view = VIEWS.get(hash);
  fill(main, view.element);
  await view.update();
});

function askToken() {
  view = undefined;
  const input = h("input", { type: "password", "aria-label": "Token", required: true, pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value);
    return route();
  };
  const hint = sessionStorage.getItem("token")
    ? "The server does not take that token."
    : "It is in the link that raykb serve printed, or in RAYKB_TOKEN.";
  fill(main, empty("Enter the server's token", h("p", hint), h("form.row", { onsubmit }, input, h("button.primary", "Open"))));
  input.focus();
}

async function poll() {
  if (view && !document.hidden) {
    await refresh().catch((error) => (error.status === 401 ? askToken() : fill(summary, h("span.chip.warning", error.message))));
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

events.addEventListener("looked", () => {
  document.title = `${bank.name} · raykb`;
  document.body.classList.toggle("read-only", !bank.editable);
  const classes = counted(Object.keys(bank.labels).length, "class", "classes");
  fill(
    summary,
    bank.behind && h("span.chip.warning", { title: bank.behind.reason }, "behind the bank"),
    !bank.editable && h("span.chip", bank.at === null ? "read only" : `read only, at ${bank.at}`),
    h("b", bank.name),
    h("small", `${counted(bank.samples, "sample")} · ${classes} · version ${bank.version}`),
  );
});

events.addEventListener("changed", reporting(async () => {
  const labels = Object.keys(bank.labels).slice(0, SUGGESTED_LABELS);
  fill(document.getElementById("labels"), labels.map((value) => h("option", { value })));
  await view?.update();
}));

const takeImage = reporting(async (event, [file]) => {
  if (!file || !view) return;
  event.preventDefault();
  await Promise.all([classify.take(file), (location.hash = "#classify")]);
});

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => takeImage(event, event.dataTransfer.files));
addEventListener("paste", (event) => takeImage(event, event.clipboardData.files));
addEventListener("keydown", (event) => {
  const elsewhere = event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog");
  if (!elsewhere) view?.press?.(event);
});
addEventListener("hashchange", route);
route();
poll();
