// Secrets: their versions, who holds each, and rotation. No value ever comes back to the page.

import { call, pathOf, poll } from "./api.js";
import { confirm } from "./dialog.js";
import { arrowKeys, button, empty, fill, h, link, pill, problem, table } from "./dom.js";
import { count, when } from "./text.js";

const [VERSIONS, GRANTS] = [10, 50];

const reach = ({ hosts }) => (hosts ? `Bound to ${hosts.join(", ")}` : "Sandboxes get the value");
const holders = (version) => version.grants.filter((grant) => !grant.ended_at);

function standing(secret, version) {
  if (version.revoked_at) return pill("bad", "revoked");
  if (version.version < secret.version) return pill("plain", "replaced");
  const expired = version.expires_at && new Date(version.expires_at) < Date.now();
  return expired ? pill("bad", "expired") : pill("good", "in force");
}

export function secretList(signal) {
  const rows = arrowKeys(h("nav.rows", { "aria-label": "Secrets" }), "a");
  let [secrets, place] = [null, {}];
  const row = (secret) =>
    link(
      { secret: secret.name },
      { "aria-current": secret.name === place.secret && "true" },
      h(".line", h("span.name", secret.name), standing(secret, secret.versions.at(-1))),
      h(".line.quiet", h("span.cut", reach(secret)), h("span", `v${secret.version}`)),
    );
  const none = () => empty("None yet. Try ", h("code", "sandboxctl secret set"), ".");
  const draw = () => secrets && fill(rows, secrets.length ? secrets.map(row) : none());
  poll(
    signal,
    (signal) => call("v1/secrets", { signal }),
    (loaded) => draw((secrets = loaded.secrets)),
    (error) => fill(rows, problem(error)),
  );
  return { element: rows, go: (to) => draw((place = to)) };
}

function rotate(secret, done) {
  // A password field would drop the line breaks of a PEM key, and a spelling checker may send text away.
  const value = h("textarea.secret", {
    id: "value",
    required: true,
    spellcheck: "false",
    autocomplete: "off",
  });
  const expiry = h("input", { id: "expiry", type: "datetime-local" });
  const effect = secret.hosts
    ? "The proxy uses the new value from the next request, for the same hosts."
    : "Each next action gets the new value. A sandbox that had an older one holds that until it is gone.";
  confirm({
    title: `Rotate ${secret.name}`,
    body: [
      h("p", effect, secret.revoked && " This also puts the revoked secret back in force."),
      [h("label", { for: "value" }, "New value"), value],
      [h("label", { for: "expiry" }, "Expires (optional)"), expiry],
    ],
    verb: "Rotate",
    async act() {
      // A newline after a single line comes from copying it.
      const body = { value: value.value.replace(/^(.*)\n$/, "$1") };
      if (expiry.value) body.expires_at = new Date(expiry.value).toISOString();
      await call(pathOf("secrets", secret.name), { method: "PUT", body });
      done();
    },
  });
}

export function secretView(signal, name) {
  const path = pathOf("secrets", name);
  const [head, body] = [
    h("header.head"),
    h(".scroll.ruled", { tabindex: 0, role: "region", "aria-label": "Versions" }),
  ];
  const shown = { versions: VERSIONS };
  let secret;

  /** The first of the items, and a button for more. */
  function some(items, key, step) {
    const left = items.length - (shown[key] ??= step);
    const more = () => draw((shown[key] += 4 * step));
    return [
      items.slice(0, shown[key]),
      left > 0 && button(`Show more (${count(left)} left)`, more, { "data-key": key }),
    ];
  }

  function section(version) {
    const [holding, past] = [holders(version), version.grants.filter((grant) => grant.ended_at)];
    const [grants, more] = some([...holding.reverse(), ...past.reverse()], `v${version.version}`, GRANTS);
    const rows = grants.map((grant) => [
      link({ c: grant.conversation }, {}, grant.conversation),
      grant.placeholder ? "a placeholder" : "the value",
      when(grant.granted_at),
      grant.ended_at ? when(grant.ended_at) : pill("warn", "holds it now"),
    ]);
    const dates = [
      `set ${when(version.created_at)}`,
      version.expires_at && `expires ${when(version.expires_at)}`,
    ];
    const facts = [...dates, `held by ${count(holding.length)}`].filter(Boolean).join(" · ");
    return h(
      "section.version",
      h(
        ".line",
        h("h2", `Version ${version.version}`),
        standing(secret, version),
        h("span.space"),
        h("span.quiet", facts),
      ),
      rows.length
        ? table(["Conversation", "Received", "From", "Until"], rows)
        : h("p.quiet", "No conversation has received it."),
      more,
    );
  }

  function draw() {
    const change = button("Rotate…", () => rotate(secret, refresh));
    fill(head, h(".line", h("h1", name), h("span.space"), change), h(".facts.quiet", reach(secret)));
    // An old version that is still held matters more than a newer one that is not.
    const matters = (version) => version.version === secret.version || holders(version).length > 0;
    const ordered = secret.versions.toReversed().sort((a, b) => matters(b) - matters(a));
    const [versions, more] = some(ordered, "versions", VERSIONS);
    fill(body, versions.map(section), more);
  }

  const refresh = poll(
    signal,
    (signal) => call(path, { signal }),
    (loaded) => draw((secret = loaded)),
    (error) => fill(head, h("h1", name), problem(error)),
  );
  return { element: h(".column", head, body) };
}
