// One conversation: its heading, its tabs, and cancel.

import { call, pathOf, poll } from "./api.js";
import { labelsOf, statePill } from "./conversations.js";
import { detailsTab, receiptTab } from "./details.js";
import { confirm } from "./dialog.js";
import { address, button, fill, h, link, problem } from "./dom.js";
import { filesTab } from "./files.js";
import { logTab } from "./log.js";
import { Transcript } from "./output.js";
import { slot } from "./slot.js";
import { Tree } from "./tree.js";

// Each is given {signal, path, info, place}, and then each fresh `info`.
const TABS = {
  output: ["Output", (context) => logTab(context, Transcript)],
  tree: ["Causal tree", (context) => logTab(context, Tree)],
  files: ["Files", filesTab],
  receipt: ["Receipt", receiptTab],
  details: ["Details", detailsTab],
};

export function conversationView(signal, id) {
  const path = pathOf("conversations", id);
  const [head, tabs, body] = [h("header.head"), h("nav.tabs", { "aria-label": "Views" }), h(".column")];
  const showTab = slot(body, signal);
  let [info, place] = [null, {}];

  const cancel = () =>
    confirm({
      title: `Cancel ${id}?`,
      body: h(
        "p",
        "Its sandbox is removed, with all that runs in it, and it cannot go on. The workspace and the log stay.",
      ),
      verb: "Cancel conversation",
      danger: true,
      async act() {
        await call(`${path}/cancel`, { method: "POST", query: { wait: 1 } });
        location.hash = address({ c: id, tab: "receipt" });
        refresh();
      },
    });

  function draw() {
    if (!info) return;
    const live = ["starting", "running", "paused"].includes(info.state);
    const facts = [`Profile ${info.profile}`, `image ${info.sandbox.image}`, !info.error && info.reason];
    fill(
      head,
      h(".line", h("h1", id), statePill(info), h("span.space"), live && button("Cancel…", cancel)),
      h(".facts.quiet", facts.filter(Boolean).join(" · "), labelsOf(info)),
      info.error && h("p.notice.bad", info.error.message),
    );
    const chosen = Object.hasOwn(TABS, place.tab) ? place.tab : "output";
    const current = (tab) => ({ "aria-current": tab === chosen && "page" });
    fill(
      tabs,
      Object.entries(TABS).map(([tab, [title]]) => link({ c: id, tab }, current(tab), title)),
    );
    // A purged conversation's id can be used again, for another workspace.
    const key = JSON.stringify([info.workspace.id, chosen, place.path]);
    const focused = body.contains(document.activeElement);
    showTab(key, (signal) => TABS[chosen][1]({ signal, path, info, place }), info);
    if (focused && !body.contains(document.activeElement)) body.querySelector(".scroll")?.focus();
  }

  const refresh = poll(
    signal,
    (signal) => call(path, { signal }),
    (loaded) => draw((info = loaded)),
    (error) => fill(head, h("h1", id), problem(error)),
  );
  return { element: h(".column", head, tabs, body), go: (to) => draw((place = to)) };
}
