// The server's routes, and what the page knows of the bank.

import { toast } from "./dom.js";

export const bank = { version: 0, labels: {} };
export const events = new EventTarget();

export function setToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export async function send(method, path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(`v1/${path}`, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const call = async (...request) => (await send(...request)).json();

export function form(fields) {
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) data.append(name, value);
  return data;
}

export async function refresh() {
  const before = bank.version;
  Object.assign(bank, await call("GET", "bank"));
  events.dispatchEvent(new Event("looked"));
  if (bank.version !== before) events.dispatchEvent(new Event("changed"));
}

export const restore = (version, ids) => call("POST", `history/${version}/restore`, ids && { ids });

/** Shows what an edit did, with a way back that leaves other people's edits alone. */
export async function announce(text, edited, undo) {
  const undone = async () => {
    await undo(edited);
    toast("Undone.");
    await refresh();
  };
  const changed = edited.version !== edited.previous;
  toast(changed ? text : "Nothing changed.", { undo: changed && undo && undone });
  await refresh();
}
