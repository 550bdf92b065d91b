// Building the page. Strings only ever become text nodes, so no label or uri can be markup.

/** h("button.primary", {onclick}, "Save") */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element[key] = reporting(value);
      else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
    }
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const number = (value) => value.toLocaleString("en");
export const fixed = (value) => value.toFixed(2).replace("-0.00", "0.00");
export const counted = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const fileName = (uri) => uri.split("/").pop();

export function bar(share, kind = "") {
  const inner = h("span", { class: kind });
  inner.style.width = `${Math.min(1, Math.max(0, share)) * 100}%`;
  return h("span.bar", inner);
}

export function empty(title, ...rest) {
  return h("div.card.empty", h("h2", title), rest);
}

/** A form with a field that suggests the bank's labels. */
export function labelForm(name, action, value, submit) {
  const input = h("input", { list: "labels", "aria-label": name, placeholder: name, value, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    return submit(input.value);
  };
  return h("form.row.edits", { onsubmit }, input, h("button.primary", action));
}

export function dialog(...children) {
  const close = h("button.close", { "aria-label": "Close", onclick: () => box.close() }, "×");
  const box = h("dialog", { closedby: "any", onclose: () => box.remove() }, children, close);
  document.body.append(box);
  box.showModal();
  return box;
}

let fading;

export function toast(text, { undo, failed } = {}) {
  const box = document.getElementById("toast");
  const onclick = () => {
    fill(box);
    return undo();
  };
  fill(box, h(failed ? "div.failed" : "div", h("span", text), undo && h("button", { onclick }, "Undo")));
  clearTimeout(fading);
  fading = setTimeout(() => fill(box), 12000);
}

/** The same function, with its failures shown to the person. */
export function reporting(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      document.querySelector("dialog")?.close();
      toast(error.message, { failed: true });
    }
  };
}

/** Wraps a request so that only the latest of several under way comes back. */
export function latestOnly() {
  let latest;
  return (request) => {
    latest = request;
    return request.then((result) => (request === latest ? result : new Promise(() => {})));
  };
}
