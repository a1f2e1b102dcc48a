// The two tabs that show the conversation's record: its teardown receipt, and the rest.

import { labelsOf } from "./conversations.js";
import { empty, fill, h, pill, table } from "./dom.js";
import { count, when } from "./text.js";

function tabOf(draw) {
  const element = h(".scroll", { tabindex: 0 });
  return { element, go: (info) => fill(element, draw(info)) };
}

export const receiptTab = () =>
  tabOf(({ teardown, state }) => {
    if (!teardown) {
      return empty(
        state === "cancelling"
          ? "The first checks are under way."
          : "A conversation gets its receipt when it ends.",
      );
    }
    const rows = teardown.checks.map(({ ok, name, detail }) => [
      ok ? pill("good", "ok") : pill("warn", "not yet"),
      h("code", name),
      detail,
    ]);
    return [
      teardown.verified
        ? h("p.notice.good", h("strong", "Verified. "), "The sandbox was observed gone.")
        : h(
            "p.notice.warn",
            h("strong", "Not verified yet. "),
            "The service keeps trying until every check holds.",
          ),
      table(["Result", "Check", "What was seen"], rows),
    ];
  });

export const detailsTab = () =>
  tabOf((info) => {
    const { sandbox, workspace } = info;
    const facts = {
      Owner: info.owner,
      Profile: info.profile,
      Labels: labelsOf(info),
      Created: when(info.created_at),
      Expires: info.expires_at && when(info.expires_at),
      Workspace: workspace.name + (workspace.deleted ? " (deleted)" : ""),
      Workdir: info.workdir,
      Backend: sandbox.backend,
      Sandbox: sandbox.id,
      Generation: sandbox.generation,
      Image: sandbox.image,
      "Image digest": sandbox.image_digest,
      "Executor version": sandbox.executor_version,
      "Orchestrator version": info.orchestrator_version,
      Events: count(info.last_seq),
    };
    const known = Object.entries(facts).filter(([, value]) => value && value.length !== 0);
    return [
      info.notices.map((notice) => h("p.notice.warn", notice)),
      h(
        "dl",
        known.map(([name, value]) => [h("dt", name), h("dd", value)]),
      ),
    ];
  });
