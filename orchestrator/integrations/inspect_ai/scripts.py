"""A program and its arguments, as a script that leaves the conversation's shell as it found it."""

import re
import shlex
from collections.abc import Mapping, Sequence

from orchestrator.integrations.inspect_ai.users import Switch

# What an action's `env` can set. The rest, such as bash's own variables, is set by the program `env`.
_SETTABLE = re.compile(r"(?!(E?UID|PPID|SHELLOPTS|BASH\w*)$)[A-Za-z_]\w{0,127}", re.ASCII)
_LONGEST_VALUE = 100_000


def script(
    switch: Switch,
    cmd: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    input_file: str | None,
    output_file: str | None,
) -> dict[str, object]:
    """The `command` and `env` of a run action. The input file is removed once it is open."""
    env = {**switch.env, **env}
    plain = {
        name: text for name, text in env.items() if _SETTABLE.fullmatch(name) and len(text) <= _LONGEST_VALUE
    }
    others = [f"{name}={text}" for name, text in env.items() if name not in plain]
    words = [*switch.words, *(["/usr/bin/env", "--", *others] if others else []), *cmd]
    steps = ["exec 2>&9 9>&-"]
    if input_file:
        steps += [f"exec <{input_file} || exit 126", f"command -p rm -f {input_file}"]
    if output_file:
        steps += ["umask 077", f"exec >{output_file} || exit 126"]
    # `exec` finds a program, and no builtin, alias or function.
    steps += [f"builtin cd -- {shlex.quote(folder)} || exit 126", f"exec -- {shlex.join(words)}"]
    # The command's stderr goes round by descriptor 9, so that bash's own report of a signal stays out of it.
    return {"command": f"{{ ({'; '.join(steps)}); }} 9>&2 2>/dev/null", "env": plain or None}
