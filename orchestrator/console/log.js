// A window on the log, however long that is: its end, which is followed live, or a page of the past.

import { call, follow, within } from "./api.js";
import { button, fill, h, problem } from "./dom.js";
import { count } from "./text.js";

const WINDOW = 300;
const DRAW_MS = 60;

/**
 * `View` draws the window. It has `element`, add(event), and forget(seq) for those up to that one.
 * One that shows live output also has output(frame), reconnect(), skip(event) and draw().
 */
export function logTab({ signal, path, info }, View) {
  const [range, said] = [h("span.quiet"), h("")];
  const scroller = h(".scroll.log", { tabindex: 0, role: "region", "aria-label": "Log" });
  const seq = h("input.seq", { type: "number", min: 1, placeholder: "Go to #", "aria-label": "Go to event" });
  const goTo = (event) => {
    event.preventDefault();
    if (seq.value) open(seq.valueAsNumber - 1);
  };
  const [earlier, later, latest] = [
    button("Earlier", () => after > 0 && open(after - WINDOW)),
    button("Later", () => !live && last < total && open(last)),
    button("Latest", () => open(Infinity)),
  ];
  // The window holds the events past `after`, up to `last`. The log is known to reach `total`.
  let [after, last, total] = [0, 0, info.last_seq];
  let [live, reading, view, timer] = [false, null, null, null];

  function drawBar() {
    fill(range, last > after && `Events ${count(after + 1)} to ${count(last)} of ${count(total)}`);
    earlier.ariaDisabled = after === 0;
    later.ariaDisabled = live || last >= total;
  }

  const atEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;

  function start(from, following) {
    reading?.abort();
    clearTimeout(timer);
    [reading, view, timer] = [within(signal), new View(path, showError), null];
    [after, last, live] = [from, from, following];
    scroller.replaceChildren(view.element);
    fill(said);
    return reading.signal;
  }

  function showError(error) {
    if (error.name !== "AbortError") fill(said, problem(error));
  }

  async function openPage(from) {
    const signal = start(from, false);
    // A page of large events comes in parts.
    for (let more = true; more && last < from + WINDOW; ) {
      const page = await call(`${path}/events`, {
        signal,
        query: { after: last, limit: from + WINDOW - last },
      });
      signal.throwIfAborted();
      page.events.forEach((event) => view.add(event));
      [last, more] = [last + page.events.length, page.more];
      view.draw?.();
      drawBar();
    }
  }

  async function openEnd(from, pinned) {
    const signal = start(from, true);
    let [waiting, received] = [[], from];

    function draw() {
      timer = null;
      const following = pinned && atEnd();
      if (following && received - after > WINDOW) view.forget((after = received - WINDOW));
      if (received - after > 2 * WINDOW) {
        // The person is reading further up, and going on would take that away.
        reading.abort();
        [live, received, waiting] = [false, last, []];
      }
      for (const event of waiting.splice(0)) {
        if (event.seq > after) view.add(event);
        else view.skip?.(event);
      }
      [last, total] = [received, Math.max(total, received)];
      view.draw?.();
      if (following) scroller.scrollTop = scroller.scrollHeight;
      pinned ||= last >= total;
      drawBar();
    }

    function onFrame(type, data) {
      if (type === "event") {
        received = data.seq;
        waiting.push(data);
      } else if (type === "output") view.output(data);
      timer ??= setTimeout(draw, DRAW_MS);
    }

    function query() {
      view.reconnect?.();
      return { after: received, output: Boolean(view.output) };
    }
    await follow(signal, `${path}/events`, { query, onFrame });
    // The conversation has ended, but a later delete still adds events.
    if (!signal.aborted) live = false;
  }

  function open(from) {
    const end = Math.max(total - WINDOW, 0);
    if (from >= total) openEnd(end, true).catch(showError);
    else if (from >= end) openEnd(from, false).catch(showError);
    else openPage(Math.max(from, 0)).catch(showError);
  }

  open(Infinity);
  const bar = h("form.bar", { onsubmit: goTo }, range, h("span.space"), seq, earlier, later, latest);
  return {
    element: h(".column", said, scroller, bar),
    go(info) {
      total = Math.max(total, info.last_seq);
      // After a long time hidden or cut off, most of what was missed would only be dropped again.
      if (live && total - last > 5 * WINDOW && atEnd()) open(Infinity);
      drawBar();
    },
  };
}
