// The list of conversations: one page of it, kept current.

import { call, poll } from "./api.js";
import { address, arrowKeys, button, empty, fill, h, link, pill, problem } from "./dom.js";
import { when } from "./text.js";

const PAGE = 50;
const TONES = {
  starting: "busy",
  running: "good",
  paused: "warn",
  cancelling: "busy",
  cancelled: "plain",
  failed: "bad",
};

export const statePill = ({ state, workspace }) =>
  workspace.deleted ? pill("plain", "deleted") : pill(TONES[state] ?? "plain", state);

export const labelsOf = ({ labels }) =>
  Object.entries(labels).map(([name, value]) => h("bdi.label", `${name}=${value}`));

export function conversationList(signal) {
  const field = (name, label, placeholder) =>
    h("input", {
      name,
      type: "search",
      "aria-label": label,
      placeholder,
      autocomplete: "off",
      spellcheck: "false",
    });
  const states = Object.keys(TONES).map((state) => h("option", state));
  const filters = h(
    "form.filters",
    { oninput: () => turnTo([]), onsubmit: (event) => event.preventDefault() },
    h("select", { name: "state", "aria-label": "State" }, h("option", { value: true }, "Any state"), states),
    field("profile", "Profile", "Profile"),
    field("label", "Label", "Label, or name=value"),
    h("label", h("input", { name: "deleted", type: "checkbox", value: "true" }), "Deleted too"),
  );
  const id = field("id", "Open by id", "Open by id");
  const open = (event) => {
    event.preventDefault();
    location.hash = address({ c: id.value.trim() });
  };
  const [rows, pager] = [arrowKeys(h("nav.rows", { "aria-label": "Conversations" }), "a"), h(".pager")];
  let [cursors, page, place] = [[], null, {}];

  function load(signal) {
    const query = [...new FormData(filters), ["cursor", cursors.at(-1) ?? ""], ["limit", `${PAGE}`]];
    return call("v1/conversations", {
      signal,
      query: query.map(([k, v]) => [k, v.trim()]).filter(([, v]) => v),
    });
  }

  function row(conversation) {
    const { id, profile, owner, created_at } = conversation;
    return link(
      { c: id },
      { "aria-current": id === place.c && "true" },
      h(".line", h("span.name", id), statePill(conversation)),
      h(
        ".line.quiet",
        h("span.cut", `${profile} · ${owner}`, labelsOf(conversation)),
        h("time", when(created_at)),
      ),
    );
  }

  function draw() {
    if (!page) return;
    const filtered = cursors.length || [...new FormData(filters).values()].some(Boolean);
    const none = filtered
      ? "No conversation matches."
      : ["None yet. Try ", h("code", "sandboxctl start"), "."];
    const newer = () => turnTo(cursors.slice(0, -1));
    const older = () => page.next && turnTo([...cursors, page.next]);
    fill(rows, page.conversations.length ? page.conversations.map(row) : empty(none));
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    fill(
      pager,
      button("Newer", newer, { "aria-disabled": String(!cursors.length) }),
      h("span.quiet", `Page ${cursors.length + 1}`),
      button("Older", older, { "aria-disabled": String(!page.next) }),
    );
  }

  function turnTo(chosen) {
    cursors = chosen;
    if (page) page.next = null;
    rows.scrollTop = 0;
    refresh();
  }

  const refresh = poll(
    signal,
    load,
    (loaded) => draw((page = loaded)),
    (error) => fill(rows, problem(error)),
  );
  return {
    element: h(".column", h("form.filters", { onsubmit: open }, id), filters, rows, pager),
    go: (to) => draw((place = to)),
  };
}
