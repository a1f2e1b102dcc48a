// Signing in and out. The key lasts as long as a tab does, and open tabs share it.

import { call, follow, Refusal, service, sleep } from "./api.js";
import { fill, h, problem } from "./dom.js";

// Two services may share an origin, under different prefixes.
const NAME = `sandbox-console ${location.pathname}`;
const tabs = new BroadcastChannel(NAME);

tabs.onmessage = ({ data }) => {
  if (data.ask && service.key) tabs.postMessage({ key: service.key });
  if (data.signOut) forget();
};

function forget() {
  sessionStorage.removeItem(NAME);
  location.reload();
}

export function signOut() {
  tabs.postMessage({ signOut: true });
  forget();
}

/** Checks the key, keeps it, and gives whether it is an admin's. */
async function adopt(key) {
  if (!/^[ -~]+$/.test(key)) throw new Refusal(400, "That has a character that no key has. Copy it again.");
  const allowed = (path, query) =>
    call(path, { key, query }).then(Boolean, (error) =>
      error.status === 403 ? false : Promise.reject(error),
    );
  if (!(await allowed("v1/conversations", { limit: 1 }))) {
    throw new Refusal(403, "The console needs a key with the role admin or user.");
  }
  const admin = await allowed("v1/secrets");
  sessionStorage.setItem(NAME, (service.key = key));
  return admin;
}

async function redeem() {
  const place = new URLSearchParams(location.hash.slice(1));
  const ticket = place.get("ticket");
  if (!ticket) return null;
  place.delete("ticket");
  history.replaceState(null, "", `#${place}`);
  return (await call("console/key", { method: "POST", key: encodeURIComponent(ticket) })).key;
}

function ask(failure, done) {
  const input = h("input", { type: "password", id: "key", required: true, autocomplete: "off" });
  const said = h("", failure && problem(failure));
  const attempt = (key) =>
    adopt(key).then(done, (error) =>
      fill(said, problem(error.status === 401 ? new Error("The service does not accept that key.") : error)),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(input.value.trim());
  };
  fill(
    document.body,
    h(
      "form.sign-in",
      { onsubmit },
      h("h1", h("img", { src: "icon.svg", alt: "" }), "Sandbox console"),
      h("p", "Run ", h("code", "sandboxctl console"), ", or paste your key."),
      h("label", { for: "key" }, "API key"),
      input,
      said,
      h("button.primary", "Sign in"),
    ),
  );
  input.focus();
  tabs.addEventListener("message", ({ data }) => data.key && !service.key && attempt(data.key));
  tabs.postMessage({ ask: true });
}

/** Resolves once there is a good key, with whether it is an admin's. `failure` is why the last one went. */
export async function signIn(failure) {
  if (failure) sessionStorage.removeItem(NAME);
  service.key = null;
  const key = (await redeem().catch((error) => void (failure = error))) ?? sessionStorage.getItem(NAME);
  while (key) {
    try {
      return await adopt(key);
    } catch (error) {
      failure = error;
      if (!error.passing) break;
      fill(document.body, problem(error));
      await sleep(1000);
    }
  }
  return new Promise((resolve) => ask(failure, resolve));
}

/** Keeps a server that exits when idle running. One tab does it for all, to spare connections. */
export function attend(signal) {
  const hold = () => follow(signal, "v1/presence", { hiddenToo: true });
  // There are no locks on plain HTTP beyond loopback, where no server exits by itself.
  navigator.locks?.request(NAME, { signal }, hold).catch(() => {});
}
