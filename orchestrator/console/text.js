// Turns values into text for a person.

// Control characters, and those that reorder, break or hide within a line. Tab and newline are not here.
const ACTIVE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;
// Colours and cursor movements; titles and links; character sets. The last may be cut off by a chunk's end.
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|$)|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[()][0-B])/g;

function escaped(character) {
  const code = character.charCodeAt(0);
  return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
}

export const inert = (text) => text.replace(ACTIVE, escaped);

export const oneLine = (text) => text.replaceAll("\n", "\\n").replaceAll("\t", "\\t");

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** Output without its terminal codes, and with only the last state of a line that was redrawn. */
export function settled(output) {
  const lines = output.replace(TERMINAL_CODE, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

export const tail = (text, lines) => text.split("\n").slice(-lines).join("\n");

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const OTHER_DAY = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});

export function when(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "";
  return (date.toDateString() === new Date().toDateString() ? TODAY : OTHER_DAY).format(date);
}

export function took(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : `${size} B`;
}

export const count = (number) => number.toLocaleString("en");
