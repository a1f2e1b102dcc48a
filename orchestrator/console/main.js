// The frame of the page. The address says what is in it: #c=ID&tab=TAB, or #secret=NAME.

import { service } from "./api.js";
import { conversationView } from "./conversation.js";
import { conversationList } from "./conversations.js";
import { button, empty, fill, h, link, problem } from "./dom.js";
import { secretList, secretView } from "./secrets.js";
import { attend, signIn, signOut } from "./session.js";
import { slot } from "./slot.js";
import { inert } from "./text.js";

const SECTIONS = {
  c: {
    title: "Conversations",
    list: conversationList,
    view: conversationView,
    hint: "Choose a conversation.",
  },
  secret: { title: "Secrets", list: secretList, view: secretView, hint: "Choose a secret." },
};

function show(admin, signal) {
  const nav = h("nav", { "aria-label": "Sections" });
  const status = h("span.offline", { role: "status" });
  const [side, main] = [h("aside"), h("main", { tabindex: -1 })];
  const [showList, showView] = [slot(side, signal), slot(main, signal)];
  const brand = h("span.brand", h("img", { src: "icon.svg", alt: "" }), "Sandbox console");
  const skip = button("Skip to content", () => main.focus(), { class: "skip" });
  document.body.replaceChildren(
    h("header.top", skip, brand, nav, status, button("Sign out", signOut)),
    side,
    main,
  );
  service.onReachable = (yes) => fill(status, !yes && "The service does not answer. Trying again…");

  function go() {
    const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    const key = admin && "secret" in place ? "secret" : "c";
    const [section, name] = [SECTIONS[key], place[key]];
    const tab = (to) => link({ [to]: "" }, { "aria-current": to === key && "page" }, SECTIONS[to].title);
    fill(nav, tab("c"), admin && tab("secret"));
    document.title = inert(`${name || section.title} · Sandbox console`);
    showList(key, section.list, place);
    showView(`${key} ${name}`, (life) => viewOf(section, name, life), place);
    if (name && side.contains(document.activeElement)) main.focus();
  }
  addEventListener("hashchange", go, { signal });
  go();
}

function viewOf(section, name, signal) {
  try {
    return name ? section.view(signal, name) : { element: empty(section.hint) };
  } catch (error) {
    return { element: problem(error) };
  }
}

addEventListener("keydown", (event) => {
  if (event.target.closest("input, select, dialog")) return;
  const find = (selector) => document.querySelector(`aside ${selector}`);
  const target = { "/": find("input"), Escape: find("[aria-current]") ?? find("a") }[event.key];
  if (target) event.preventDefault();
  target?.focus();
});
// A sign-in link that is pasted into the address bar loads no new page by itself.
addEventListener("hashchange", () => location.hash.includes("ticket=") && location.reload());

for (let failure; ; ) {
  const admin = await signIn(failure);
  const session = new AbortController();
  failure = await new Promise((resolve) => {
    service.onRefused = resolve;
    attend(session.signal);
    show(admin, session.signal);
  });
  session.abort();
}
