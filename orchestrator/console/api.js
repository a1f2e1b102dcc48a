// Requests to the service. The key goes in a header, which no other site can make a browser send.

const ROOT = new URL("../", import.meta.url);
const NAME = /^\w[\w.:@+=-]*$/;
const POLL_MS = 2000;
const REPLY_MS = 20_000;
// Three keep-alives.
const SILENCE_MS = 45_000;

/** `key` is sent with every request. The two handlers hear of its refusal, and whether the service answers. */
export const service = { key: null, onRefused() {}, onReachable() {} };

/** Its status is 0 if the service did not answer. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether trying again may help. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** The path of one conversation or secret. A name from the address bar cannot lead to another route. */
export function pathOf(kind, name) {
  if (!NAME.test(name)) throw new Refusal(400, `${name} is not a valid name.`);
  return `v1/${kind}/${encodeURIComponent(name)}`;
}

export async function request(path, { method, query = [], body, accept, signal, key = service.key } = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  const headers = { Authorization: `Bearer ${key}`, Accept: accept ?? "*/*" };
  if (body) headers["Content-Type"] = "application/json";
  let reply;
  try {
    const rules = { cache: "no-store", redirect: "error" };
    reply = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal, ...rules });
  } catch {
    if (signal?.aborted && signal.reason.name !== "TimeoutError") throw signal.reason;
    service.onReachable(false);
    throw new Refusal(0, "The service did not answer.");
  }
  const error = reply.ok ? null : (await reply.json().catch(() => null))?.error;
  // An error that is not in the service's form comes from a proxy in front of it.
  service.onReachable(reply.ok || Boolean(error));
  if (reply.ok) return reply;
  if (!error)
    throw new Refusal(0, `The service did not answer. Something before it said HTTP ${reply.status}.`);
  const refusal = new Refusal(reply.status, error.message);
  if (reply.status === 401 && key === service.key) service.onRefused(refusal);
  throw refusal;
}

export async function call(path, options = {}) {
  const signal = AbortSignal.any([AbortSignal.timeout(REPLY_MS), options.signal].filter(Boolean));
  return (await request(path, { ...options, signal })).json();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A controller that also aborts when `signal` does. */
export function within(signal) {
  const inner = new AbortController();
  if (signal.aborted) inner.abort();
  signal.addEventListener("abort", () => inner.abort(), { signal: inner.signal });
  return inner;
}

async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Loads and shows, again and again while the tab is visible. Returns a function that does so at once. */
export function poll(signal, load, show, fail) {
  let round;
  async function run() {
    round?.abort();
    const mine = (round = within(signal)).signal;
    while (!mine.aborted) {
      try {
        const loaded = await load(mine);
        if (!mine.aborted) show(loaded);
      } catch (error) {
        // The top bar tells of a service that does not answer, and what was shown stays.
        if (!mine.aborted && error.status !== 0) fail(error);
      }
      await sleep(POLL_MS);
      await visible();
    }
  }
  run();
  return run;
}

async function* frames(reply, onData) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, type, rested] = ["", "", performance.now()];
  for (let piece; !(piece = await reader.read()).done; ) {
    onData();
    const lines = piece.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event: ")) type = line.slice(7);
      else if (line.startsWith("data: ")) yield [type, JSON.parse(line.slice(6))];
      // A flood must leave time for keys and drawing. The service skips output for a reader that lags.
      if (performance.now() - rested > 10) {
        await sleep(10);
        rested = performance.now();
      }
    }
  }
}

/**
 * Follows server-sent events until `end`, and connects again after any break. `query` is asked each time.
 * A browser has six connections to a host, so a hidden tab gives its own up, unless `hiddenToo`.
 */
export async function follow(signal, path, { query = () => [], onFrame = () => {}, hiddenToo = false }) {
  while (!signal.aborted) {
    if (!hiddenToo) await visible();
    const attempt = within(signal);
    const drop = () => attempt.abort();
    let watchdog;
    const alive = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(drop, SILENCE_MS);
    };
    if (!hiddenToo) document.addEventListener("visibilitychange", drop, { signal: attempt.signal });
    try {
      alive();
      const reply = await request(path, {
        query: query(),
        accept: "text/event-stream",
        signal: attempt.signal,
      });
      for await (const [type, data] of frames(reply, alive)) {
        if (type === "end" || signal.aborted) return;
        onFrame(type, data);
      }
    } catch (error) {
      if (error instanceof Refusal && !error.passing) throw error;
    } finally {
      clearTimeout(watchdog);
      drop();
    }
    await sleep(500);
  }
}
