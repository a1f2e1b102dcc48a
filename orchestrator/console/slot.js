// A part of the page is {element, go?(value)}, and stops its work when its signal aborts.

import { within } from "./api.js";

/** Shows one part at a time in `parent`, and makes it anew only when `key` changes. */
export function slot(parent, signal) {
  let current = {};
  return (key, make, value) => {
    if (key !== current.key) {
      current.life?.abort();
      const life = within(signal);
      current = { key, life, ...make(life.signal) };
      parent.replaceChildren(current.element);
    }
    current.go?.(value);
  };
}
