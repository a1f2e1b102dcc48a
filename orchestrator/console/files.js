// The sandbox's files. Looking runs no action, so it neither waits for the agent nor disturbs it.

import { call, request } from "./api.js";
import { address, arrowKeys, button, empty, fill, h, link, pill, problem, save, table } from "./dom.js";
import { bytes, count, oneLine, when } from "./text.js";

const FIRST_ROWS = 200;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const isFolder = (entry) => entry.type === "folder";

export function filesTab({ signal, path: api, info, place }) {
  const given = place.path || info.workdir;
  const parts = (given.startsWith("/") ? given : `${info.workdir}/${given}`).split("/").filter(Boolean);
  const pathTo = (names) => `/${names.join("/")}`;
  const at = (path) => ({ c: info.id, tab: "files", path });
  const [said, actions] = [h(""), h("span.status")];
  const body = arrowKeys(h(".scroll.files", { tabindex: 0, role: "region", "aria-label": "Files" }), "a");
  const fail = (error) => signal.aborted || fill(said, problem(error));
  let state;

  async function download(route, name, { target }) {
    target.disabled = true;
    fill(said, h("p.notice", { role: "status" }, "Downloading…"));
    try {
      // It goes on if the person looks elsewhere meanwhile.
      save(await (await request(`${api}/${route}`, { query: { path: pathTo(parts) } })).blob(), name);
      fill(said);
    } catch (error) {
      fail(error);
    }
    target.disabled = false;
  }

  function folder({ entries, truncated }, most = FIRST_ROWS) {
    entries.sort((a, b) => isFolder(b) - isFolder(a) || byName(a.path, b.path));
    const showAll = () => {
      fill(body, folder({ entries, truncated }, Infinity));
      body.querySelectorAll("a")[most].focus();
    };
    const rows = entries
      .slice(0, most)
      .map((entry) => [
        [
          link(at(pathTo([...parts, entry.path])), {}, h("bdi", oneLine(entry.path)), isFolder(entry) && "/"),
          entry.target && h("span.quiet", " → ", h("bdi", oneLine(entry.target))),
        ],
        entry.type === "file" && bytes(entry.size),
        when(entry.modified * 1000),
      ]);
    return [
      truncated &&
        h(
          "p.notice.warn",
          `Only ${count(entries.length)} of its entries are listed. Type a path to reach another.`,
        ),
      rows.length ? table(["Name", "Size", "Modified"], rows) : empty("This folder is empty."),
      entries.length > most && empty(button(`Show all ${count(entries.length)}`, showAll)),
    ];
  }

  function file({ content, size, truncated }) {
    if (content === null) return empty(`This is not text. It has ${bytes(size)}.`);
    return [
      truncated && h("p.notice.warn", `Only the beginning of its ${bytes(size)} is shown.`),
      content ? h("pre", content.replaceAll("\r\n", "\n")) : empty("This file is empty."),
    ];
  }

  async function look() {
    const view = await call(`${api}/view`, { signal, query: { path: pathTo(parts) } });
    const name = oneLine(parts.at(-1) ?? "root");
    const [route, saved] = view.entries ? ["archive", `${name}.tar`] : ["files", name];
    fill(said);
    fill(body, view.entries ? folder(view) : file(view));
    fill(
      actions,
      view.masked && pill("warn", "masked"),
      button("Refresh", () => look().catch(fail)),
      button("Download unmasked", (event) => download(route, saved, event)),
    );
  }

  function unavailable({ state, workspace }) {
    const resume = () => call(`${api}/resume`, { method: "POST", query: { wait: 0 } }).catch(fail);
    if (state === "paused")
      return ["The conversation is paused, and looking does not wake it. ", button("Resume it", resume)];
    if (state === "starting") return "The sandbox is starting.";
    if (workspace.deleted) return "The workspace was deleted.";
    return ["Files need a running sandbox. The workspace is kept, as ", h("code", workspace.name), "."];
  }

  const typed = h("input", { "aria-label": "Go to path", placeholder: "Go to path", spellcheck: "false" });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = address(at(typed.value));
  };
  const crumbs = parts.map((name, i) => [
    i > 0 && "/",
    link(at(pathTo(parts.slice(0, i + 1))), {}, h("bdi", oneLine(name))),
  ]);
  const trail = h(
    "nav.crumbs",
    { "aria-label": "Path" },
    link(at("/"), { "aria-label": "Root" }, "/"),
    crumbs,
  );
  return {
    element: h(
      ".column",
      h("form.bar.above", { onsubmit }, trail, h("span.space"), typed, actions),
      said,
      body,
    ),
    go(info) {
      if (state === (state = `${info.state} ${info.workspace.deleted}`)) return;
      fill(actions);
      if (info.state !== "running") return fill(body, empty(unavailable(info)));
      fill(body);
      look().catch((error) => {
        if (error.passing) state = null;
        fail(error);
      });
    },
  };
}
