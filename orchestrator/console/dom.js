// The only way that anything gets into the page: as a text node or an attribute, made inert.

import { inert } from "./text.js";

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : inert(String(child))));

/** h("a.quiet", {href, onclick}, ...children). The attributes may be left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value === true) element.setAttribute(key, "");
    else if (value || value === 0) element.setAttribute(key, inert(String(value)));
  }
  element.append(...nodes(children));
  return element;
}

/** Replaces the children unless they are the same, so a refresh takes neither selection nor focus. */
export function fill(parent, ...children) {
  const fresh = h("", children);
  const old = parent.childNodes;
  if (old.length === fresh.childNodes.length && [...old].every((n, i) => n.isEqualNode(fresh.childNodes[i])))
    return;
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...fresh.childNodes);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);

/** A link within the console. A place is what main.js reads from the address. */
export const link = (place, attributes, ...children) =>
  h("a", { href: address(place), "data-key": address(place), ...attributes }, children);

export const address = (place) => `#${new URLSearchParams(place)}`;

/** `tone` is good, busy, warn, bad or plain. */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);

export const problem = (error) => h("p.notice.bad", { role: "alert" }, error.message);

export const empty = (...children) => h("p.empty", children);

export const table = (headings, rows) =>
  h(
    "table",
    h(
      "thead",
      h(
        "tr",
        headings.map((heading) => h("th", { scope: "col" }, heading)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          row.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );

/** The arrow keys, Home and End move among the container's elements that match. */
export function arrowKeys(container, selector) {
  container.addEventListener("keydown", (event) => {
    const items = [...container.querySelectorAll(selector)];
    const at = items.indexOf(event.target);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: items.length - 1 }[event.key];
    if (at >= 0 && items[to] && !event.altKey) {
      event.preventDefault();
      items[to].focus();
    }
  });
  return container;
}

/** Hands the data to the browser as a download, of a type that it never displays. */
export function save(data, name) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
