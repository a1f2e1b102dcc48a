"""Which bash to use, and the state that commands begin with: the image's ENV, then its start-up files."""

from __future__ import annotations

import os

from action_executor.processes import Brood
from action_executor.protocol import BUNDLE_DIR
from action_executor.shell import driver
from action_executor.shell.process import PATIENCE, Shell
from action_executor.shell.state import State
from action_executor.system import Suppress, read_file

BUNDLED_BASH = [f"{BUNDLE_DIR}/ld.so", "--library-path", f"{BUNDLE_DIR}/lib", f"{BUNDLE_DIR}/bin/bash"]
_STOCK_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# These are for a person at a terminal.
_INTERACTIVE = b"PS1 PS2 PROMPT_COMMAND HISTFILE HISTSIZE HISTFILESIZE MAILCHECK LINES COLUMNS TMOUT".split()
_ASKING_ALIASES = (b"alias rm=", b"alias cp=", b"alias mv=")

# /etc/profile often sets PATH afresh. The image's stays, after what profile.d adds and before stock folders.
_SYSTEM_PROFILE = rb"""
__sb_path=$PATH; . /etc/profile; __sb_rest=$PATH: __sb_front=
while [[ $__sb_rest ]]; do
  __sb_dir=${__sb_rest%%:*} __sb_rest=${__sb_rest#*:}
  if [[ -z $__sb_dir || :$__sb_path: == *:"$__sb_dir":* ]]; then continue
  elif [[ $__sb_dir =~ ^(/usr(/local)?)?/(s?bin|games)$ ]]; then __sb_path+=:$__sb_dir
  else __sb_front+=$__sb_dir:; fi
done
PATH=$__sb_front$__sb_path
"""


def find_bash(image: dict[str, str]) -> list[str]:
    for folder in f"/bin:/usr/bin:{image.get('PATH', '')}".split(":"):
        if folder.startswith("/") and os.access(f"{folder}/bash", os.X_OK):
            return [f"{folder}/bash"]
    return BUNDLED_BASH


def command_environment(image: dict[str, str], bash: list[str]) -> dict[str, str]:
    """The image's ENV, plus what it lacks."""
    user = _user_name()
    defaults = {"PATH": _STOCK_PATH, "USER": user, "LOGNAME": user, "PAGER": "cat", "GIT_PAGER": "cat"}
    environment = defaults | image
    if not any(image.get(name) for name in ("LANG", "LC_ALL", "LC_CTYPE")):
        environment["LANG"] = "C.UTF-8"
        if not any(os.path.isdir(f"/usr/lib/locale/C.{name}") for name in ("utf8", "UTF-8")):
            environment.setdefault("LOCPATH", f"{BUNDLE_DIR}/locale")
    if bash is BUNDLED_BASH:
        environment["PATH"] += f":{BUNDLE_DIR}/tools"
    environment.setdefault("SHELL", f"{BUNDLE_DIR}/tools/bash" if bash is BUNDLED_BASH else bash[0])
    return environment


def inherited(environment: dict[str, str]) -> dict[str, str]:
    """What a shell must be born with, since no script can set it: the rest comes from the saved state."""
    return {
        name: value
        for name, value in environment.items()
        if name in ("LOCPATH", "LD_LIBRARY_PATH") or not (name.isascii() and name.isidentifier())
    }


def _user_name() -> str:
    # Read directly, because getpwuid would load the image's NSS modules into the executor.
    uid = b"%d" % os.getuid()
    for line in read_file("/etc/passwd").splitlines():
        if line.split(b":")[2:3] == [uid]:
            return os.fsdecode(line.partition(b":")[0])
    return "root" if uid == b"0" else "sandbox"


def _script(environment: dict[str, str]) -> bytes:
    """Sources what a login shell would, and ~/.bashrc."""
    home = environment.get("HOME", "/")
    profiles = (f"{home}/{name}" for name in (".bash_profile", ".bash_login", ".profile"))
    paths = [path for path in profiles if os.path.isfile(path)][:1]
    lines = read_file(paths[0]).splitlines() if paths else []
    if not any(b".bashrc" in line.partition(b"#")[0] for line in lines):
        paths.append(f"{home}/.bashrc")
    paths.append(environment.get("BASH_ENV", ""))
    script = _SYSTEM_PROFILE if os.path.isfile("/etc/profile") else b""
    return script + b"".join(b"\\builtin . %b\n" % driver.quote(p) for p in paths if os.path.isfile(p))


class Startup:
    """Start-up files run in a shell of their own, which is interactive so as to pass their guards.

    Only its state is kept, so whatever else they do (print, hang, exit, exec) harms nothing.
    """

    def __init__(self, bash: list[str], environment: dict[str, str]) -> None:
        self.warning = b""
        self._bash, self._environment = bash, environment
        self.shell = self._spawn() if _script(environment) else None

    def _spawn(self) -> Shell:
        return Shell([*self._bash, "--norc", "--noediting", "+m", "+H", "-i"], self._environment)

    def plain_state(self) -> State:
        state = State()
        state.set_variables(
            {
                name.encode(): b"\ndeclare -x %b=%b" % (name.encode(), driver.quote(value))
                for name, value in self._environment.items()
                if name.isascii() and name.isidentifier()
            }
        )
        return state

    async def run(self, workdir: str, file_size_limit: int) -> State:
        # Looked for again: a backend may fill HOME while the executor boots.
        script, state = _script(self._environment), self.plain_state()
        if script and self.shell is None:
            with Suppress(OSError):
                self.shell = self._spawn()
        if (shell := self.shell) is None:
            return state
        if await shell.call(driver.enter(workdir)):
            shell.offer_to_oom_killer()
            shell.confine(file_size_limit)
            brood = Brood(shell.child)
            shell.send(driver.run(script, "/dev/null", "/dev/null", "/dev/null"))
            if await shell.hear(b"ended"):
                await shell.call(driver.save(everything=True))
            elif not shell.exited.is_set:
                await shell.stop(brood)
                self.warning = b"sandbox: the shell's start-up files were stopped after %d s.\n" % PATIENCE
        shell.discard()
        self.shell = None
        if state.absorb(shell.said):
            state.set_variables(dict.fromkeys((*_INTERACTIVE, b"OLDPWD", b"SHELLOPTS"), b""))
            aliases = state.parts[b"aliases"].splitlines(keepends=True)
            state.parts[b"aliases"] = b"".join(a for a in aliases if not a.startswith(_ASKING_ALIASES))
            del state.parts[b"cwd"]
        return state
