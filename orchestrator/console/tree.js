// Every event, under the one that caused it.

import { call } from "./api.js";
import { arrowKeys, fill, h, pill } from "./dom.js";
import { outcome, secondsBetween, summary } from "./events.js";
import { clip, took, when } from "./text.js";

// A longer chain goes on at the left edge, where each event names its cause.
const DEEPEST = 6;
const MOST_DATA = 100_000;

function markOf({ kind, data }) {
  if (kind === "action") return pill("busy", "no result yet");
  if (kind === "observation") return outcome(data);
  if (kind === "egress") return data.allowed ? pill("good", "allowed") : pill("bad", "refused");
  if (kind === "grant") return pill("plain", `version ${data.version}`);
  return data.teardown?.verified && pill("good", "verified");
}

export class Tree {
  element = arrowKeys(h("ul.tree"), "summary");
  #nodes = new Map();

  constructor(path, onError) {
    Object.assign(this, { path, onError });
  }

  add(event) {
    const { seq, kind, time, data } = event;
    const cause = this.#nodes.get(event.cause);
    const [mark, whole, effects] = [h("span.status", markOf(event)), h("pre"), h("ul")];
    const row = h(
      "summary",
      h("span.quiet", `#${seq}`),
      h(`b.kind.${kind === "action" || kind === "observation" ? "acts" : "tells"}`, kind),
      h("bdi.cut", summary(data, kind === "observation" ? ["status"] : [])),
      event.cause && h("span.quiet.from", `from #${event.cause}`),
      mark,
      h("time.quiet", when(time)),
    );
    const item = h(
      "li",
      h("details", { ontoggle: () => whole.firstChild || this.#load(seq, whole) }, row, whole),
      effects,
    );
    const depth = cause && cause.depth < DEEPEST ? cause.depth + 1 : 0;
    (depth ? cause.effects : this.element).append(item);
    this.#nodes.set(seq, { item, effects, mark, depth, time, kind });
    const ends =
      kind === "observation" || (kind === "turn" && data.status !== "started" && cause?.kind === "turn");
    if (cause && ends) fill(cause.mark, h("span.quiet", took(secondsBetween(cause.time, time))));
  }

  /** An event may have megabytes, so the tree keeps none and asks again. */
  #load(seq, into) {
    call(`${this.path}/events`, { query: { after: seq - 1, limit: 1 } })
      .then(({ events }) => fill(into, clip(JSON.stringify(events[0], null, 2), MOST_DATA)))
      .catch(this.onError);
  }

  forget(upTo) {
    for (const [seq, { item, effects }] of this.#nodes) {
      if (seq > upTo) break;
      item.replaceWith(...effects.children);
      this.#nodes.delete(seq);
    }
  }
}
