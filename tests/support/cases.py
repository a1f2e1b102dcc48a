"""The cases in tests/cases/*.toml: actions, and their right results."""

import time
import tomllib
from pathlib import Path

CASES = [
    case
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.toml"))
    for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]
]

_EQUAL = {"out": "stdout", "err": "stderr", "content": "content", "truncated": "truncated"}
_CONTAINED = {"out_has": "stdout", "err_has": "stderr"}
_KEYS = {"run", "action", "timeout", "status", "exit", "code", "within", *_EQUAL, *_CONTAINED}


def check_case(case, act):
    """Takes the case's steps with `act(action) -> observation`, which must be on a new conversation."""
    for number, step in enumerate(case["step"], 1):
        assert step.keys() <= _KEYS, f"unknown keys in step {number}: {step.keys() - _KEYS}"
        action = dict(step.get("action") or {"kind": "run", "command": step["run"]})
        if "timeout" in step:
            action["timeout"] = step["timeout"]
        started = time.monotonic()
        seen = act(action)
        took = time.monotonic() - started

        where = f"{case['name']}, step {number}: {action!r:.300} gave {seen!r:.1000}"
        assert seen["status"] == step.get("status", "ok"), where
        if action["kind"] == "run" and seen["status"] == "ok":
            assert seen["exit_code"] == step.get("exit", 0), where
        if "code" in step:
            assert seen["error"]["code"] == step["code"], where
        for key in step.keys() & _EQUAL.keys():
            assert seen[_EQUAL[key]] == step[key], where
        for key in step.keys() & _CONTAINED.keys():
            assert step[key] in seen[_CONTAINED[key]], where
        assert took <= step.get("within", took), f"{where} after {took:.2f} s"
