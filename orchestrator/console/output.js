// Each action with the end of its output, live, among the messages and changes of state.

import { call } from "./api.js";
import { button, fill, h, pill, save } from "./dom.js";
import { outcome, secondsBetween, summary } from "./events.js";
import { clip, settled, tail, took, when } from "./text.js";

const [CHARACTERS, LINES] = [16_000, 200];
const STREAMS = ["stdout", "stderr"];
const TEXTS = [...STREAMS, "content", "diff", "screen", "text", "result"];
const SPEAKERS = { inbox: "Message", thought: "Thought", message: "Agent", finish: "Agent" };

class Block {
  constructor(saveAll) {
    this.saveAll = saveAll;
    this.title = h("pre.command", "An action from earlier in the log");
    this.status = h("span.status", pill("busy", "no result yet"));
    this.body = h("");
    this.element = h("section.action", h("header", this.title, this.status), this.body);
    this.restart();
  }

  restart() {
    Object.assign(this, { texts: { stdout: "", stderr: "" }, cut: false, stale: false });
  }

  begin({ data, time }) {
    this.began = time;
    const script = data.kind === "run" ? data.command : data.code;
    const prompt = h("span.quiet", data.kind === "run" ? "$ " : `${data.kind} `);
    fill(this.title, prompt, script ? clip(script, 1000) : summary(data, ["kind"]));
  }

  write(name, text) {
    this.texts[name] = (this.texts[name] ?? "") + text;
    this.cut ||= this.texts[name].length > CHARACTERS;
    this.texts[name] = this.texts[name].slice(-CHARACTERS);
  }

  /** The observation replaces what was seen live, which may have gaps. */
  end({ data, time, seq }) {
    this.restart();
    for (const name of TEXTS) if (data[name]) this.write(name, data[name]);
    this.ended = seq;
    this.notes = [
      data.error?.message,
      data.exception && `${data.exception.type}: ${data.exception.message}`,
      data.reset && `The sandbox was reset before this: ${data.reset.cause}.`,
    ].filter(Boolean);
    const duration = this.began && took(secondsBetween(this.began, time));
    fill(this.status, data.masked && pill("warn", "masked"), h("span.quiet", duration), outcome(data));
  }

  draw() {
    let cut = this.cut;
    const texts = Object.entries(this.texts).map(([name, raw]) => {
      const whole = (STREAMS.includes(name) ? settled(raw) : raw).trimEnd();
      const shown = tail(whole, LINES);
      cut ||= shown.length < whole.length;
      return shown && h(`pre.${name}`, shown);
    });
    const offer = this.ended && button("Save what the log has", () => this.saveAll(this.ended));
    const notes = this.notes?.map((note) => h("p.note", clip(note, 2000)));
    fill(this.body, cut && h("p.note", "Only the end is shown. ", offer), texts, notes);
  }
}

export class Transcript {
  element = h(".transcript");
  #open = new Map();
  #changed = new Set();
  // Each element's event. An action that runs has none, so it stays while its own events leave the window.
  #seqs = new Map();

  constructor(path, onError) {
    this.saveAll = (seq) =>
      call(`${path}/events`, { query: { after: seq - 1, limit: 1 } })
        .then(({ events: [{ data }] }) =>
          save(TEXTS.map((name) => data[name] ?? "").join(""), `output-${seq}.txt`),
        )
        .catch(onError);
  }

  #block(id) {
    if (!this.#open.has(id)) this.#open.set(id, new Block(this.saveAll));
    this.#changed.add(this.#open.get(id));
    return this.#open.get(id);
  }

  /** For an event that the window has passed before it was drawn. */
  skip({ kind, data }) {
    const block = kind === "observation" && this.#open.get(data.action_id);
    if (!block) return;
    block.element.remove();
    this.#open.delete(data.action_id);
    this.#changed.delete(block);
  }

  add(event) {
    const { kind, data, seq, time } = event;
    if (kind === "action" || kind === "observation") {
      const block = this.#block(kind === "action" ? data.id : data.action_id);
      if (!block.element.parentNode) this.element.append(block.element);
      if (kind === "action") return block.begin(event);
      block.end(event);
      this.#open.delete(data.action_id);
      this.#seqs.set(block.element, seq);
    } else if (kind in SPEAKERS || kind === "state") {
      const said =
        kind === "state" ? [data.state, data.reason].filter(Boolean).join(": ") : (data.text ?? "");
      const line = h(
        `p.said.${kind}`,
        h("b", SPEAKERS[kind] ?? "State"),
        h("bdi", clip(said, 4000)),
        h("time", when(time)),
      );
      this.element.append(line);
      this.#seqs.set(line, seq);
    }
  }

  output({ action_id, stream, text, skipped }) {
    const block = this.#block(action_id);
    if (block.stale) block.restart();
    if (skipped) [block.texts[stream], block.cut] = ["", true];
    block.write(stream, text);
  }

  /** A new connection sends the running action's output again. */
  reconnect() {
    for (const block of this.#open.values()) block.stale = true;
  }

  forget(upTo) {
    for (const [element, seq] of this.#seqs) {
      if (seq > upTo) break;
      element.remove();
      this.#seqs.delete(element);
    }
  }

  draw() {
    for (const block of this.#changed) {
      if (!block.element.parentNode && !block.ended) this.element.append(block.element);
      block.draw();
    }
    this.#changed.clear();
  }
}
