"""A shell's saved state, from which another can be made. It lives in the executor's memory only."""

from __future__ import annotations

from action_executor.shell import driver

_DECLARE = b"\ndeclare -"
# What bash keeps up by itself.
_SPECIAL = {
    *b"_ BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND".split(),
    *b"BASH_EXECUTION_STRING BASH_LINENO BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL".split(),
    *b"BASH_VERSINFO BASH_VERSION COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME".split(),
    *b"GROUPS HISTCMD LINENO PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM UID".split(),
}
_LASTING_OPTIONS = {b"allexport", b"noclobber", b"noglob", b"physical", b"monitor"}

# Words that suggest a command changes functions, or else the rest of the state.
_DEFINERS = set(b". declare eval exec function readonly source trap typeset unset".split())
_SETTERS = {
    *b"alias cd coproc export for getopts let mapfile popd printf pushd read readarray select".split(),
    *b"set shopt umask unalias wait".split(),
}
_TO_WORDS = bytes.maketrans(b"\"'\\`;&|<>(){}!", b" " * 14)
NOTHING, VARIABLES, EVERYTHING = range(3)


def words_of(command: bytes) -> set[bytes]:
    return set(command.translate(_TO_WORDS).split())


class State:
    def __init__(self) -> None:
        # As the shell printed them: variables, aliases, umask, cwd, functions, names.
        self.parts: dict[bytes, bytes] = {}
        # What the orchestrator's requests have put among the variables.
        self.environment: dict[str, str] = {}
        self.secrets: dict[str, str] = {}
        self._functions: set[bytes] = set()
        self._aliases: set[bytes] = set()

    def absorb(self, said: dict[bytes, bytes]) -> bool:
        """Takes what the shell said, if that is a whole save."""
        if b"saved" not in said or b"variables" not in said:
            return False
        self.parts |= said
        self._functions = {line.rpartition(b" ")[2] for line in self.parts.get(b"names", b"").splitlines()}
        self._aliases = {line[6:].partition(b"=")[0] for line in self.parts[b"aliases"].splitlines()}
        return True

    def at_risk(self, command: bytes, words: set[bytes]) -> int:
        """How much to save right after this command. A guess: the rest is saved once the shell is idle."""
        if words & _DEFINERS or words & self._functions or b"()" in command.replace(b" ", b""):
            return EVERYTHING
        if words & _SETTERS or words & self._aliases or b"=" in command or b"((" in command:
            return VARIABLES
        return NOTHING

    def variables(self) -> dict[bytes, bytes]:
        """Name -> the command that declares it."""
        entries = (b"\n" + self.parts.get(b"variables", b"")).split(_DECLARE)[1:]
        return {entry.partition(b" ")[2].partition(b"=")[0].strip(): _DECLARE + entry for entry in entries}

    def set_variables(self, changes: dict[bytes, bytes]) -> None:
        """An empty declaration removes one."""
        self.parts[b"variables"] = b"".join((self.variables() | changes).values())

    def cwd(self) -> bytes:
        return self.parts.get(b"cwd", b"").removesuffix(b"\n")

    def script(self, workdir: str) -> bytes:
        """For a new shell. Functions come last, so that none can shadow a step."""
        variables = self.variables()

        def options(name: bytes) -> set[bytes]:
            return set(variables.get(name, b"").partition(b'"')[2].partition(b'"')[0].split(b":")) - {b""}

        shopts = options(b"BASHOPTS") | {b"expand_aliases"}
        lines = [
            b"shopt -u expand_aliases; shopt -s extglob",
            b"%b || %b; unset OLDPWD" % (driver.enter(self.cwd() or workdir), driver.enter(workdir)),
            *(line for name, line in variables.items() if name not in _SPECIAL and name[:5] != b"__sb_"),
            self.parts.get(b"aliases", b""),
            b"umask " + self.parts.get(b"umask", b""),
            b"eval " + driver.quote(self.parts.get(b"functions", b"")),
            *(b"builtin set -o " + name for name in options(b"SHELLOPTS") & _LASTING_OPTIONS),
            b"builtin shopt -u extglob; builtin shopt -s " + b" ".join(shopts),
        ]
        return b"\n".join(lines)


class Loan:
    """The variables and the folder that one action's `env` and `cwd` replace, to be put back after it."""

    def __init__(self, state: State, names: list[str], folder: bool) -> None:
        self._names = [*names, "OLDPWD"] if folder else names
        variables = state.variables()
        self._variables = {name: variables.get(name, b"") for name in map(str.encode, self._names)}
        self._cwd = state.cwd() if folder else None

    def script(self) -> bytes:
        back = b"" if self._cwd is None else driver.enter(self._cwd) + b"\n"
        declarations = b"".join(self._variables.values()).replace(_DECLARE, b"\n\\builtin declare -")
        return back + driver.unset(self._names) + declarations + b"\n"

    def repay(self, state: State) -> None:
        """For a state that was saved in the middle of the action."""
        state.set_variables(self._variables)
        if self._cwd is not None:
            state.parts[b"cwd"] = self._cwd + b"\n"
