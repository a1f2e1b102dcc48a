// What the output and the tree both say of an event.

import { pill } from "./dom.js";
import { clip, oneLine } from "./text.js";

// The fields that say most, in the order shown.
const TELLING =
  `wanted state kind point hook decision trigger how status mode direction secret host name do url
  command code pattern path text reason stdout stderr`.split(/\s+/);
const LENGTH = 300;

/** One line, from the fields other than those in `skip`. */
export function summary(data, skip = []) {
  const told = TELLING.filter((name) => data[name] && !skip.includes(name));
  return clip(
    oneLine(
      told
        .map((name) =>
          String(data[name])
            .slice(0, LENGTH + 1)
            .trim(),
        )
        .join(" "),
    ),
    LENGTH,
  );
}

export function outcome({ status, exit_code: code, exception }) {
  if (status !== "ok") return pill(status === "cancelled" ? "plain" : "bad", status.replace("_", " "));
  if (exception) return pill("bad", "raised");
  return pill(code ? "bad" : "good", Number.isInteger(code) ? `exit ${code}` : "ok");
}

export const secondsBetween = (earlier, later) => Math.max(new Date(later) - new Date(earlier), 0) / 1000;
