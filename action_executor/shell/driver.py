"""The program that bash runs, and the pieces of the scripts that the executor gives it.

Woken by a newline on one descriptor, the driver sources a script from a second (a memfd), and reports on a
third, as `NUL sb:KIND PAYLOAD NUL`. If the script sets `__sb_go=run`, it then evaluates `__sb_command`.
Whenever something that a command did keeps it from going on, it exits, and a new shell takes its place.
"""

from __future__ import annotations

# Bash inherits the three descriptors from here on. It has no way to mark one close-on-exec, except for the
# copies that it keeps of redirected ones. So the whole driver runs redirected, and uses those copies.
INHERITED = 240
OWN_DESCRIPTORS = {0, 1, 2, 244, 245, 246}
MARK = b"sb:"

_SIGNALS = b" ".join(b"%d" % number for number in range(1, 65) if number not in (9, 19, 32, 33))

# One line, so that errors count lines from the command's first. Notes on the less evident parts:
# - `until`: under `set -n` every command succeeds without running, which ends it.
# - `builtin eval ... &&`: unlike a plain eval, this leaves `set -e` in force inside the command, while the
#   command's last status trips neither that nor an ERR trap.
# - Reading from the memfd moves its offset, which shows that the command has begun and wakes nobody.
# - `for`: a stray `break` or `continue` ends only the command.
# - In POSIX mode no function can shadow `unset`.
# - On `exit`, bash may undo the outer redirections before it runs the EXIT trap: hence 241.
PROGRAM = r"""
unset __sb_program;
__sb_say() { builtin printf '\0sb:%s %s\0' "$1" "${2-}" >&245; };
__sb_part() { builtin printf '\0sb:%s ' "$1"; builtin "${@:2}"; builtin printf '\0'; };
__sb_save() {
  builtin unset __sb_command;
  __sb_part variables declare -p; __sb_part aliases alias -p; __sb_part umask umask; __sb_part cwd pwd;
  [[ $1 != all ]] || { __sb_part functions declare -f; __sb_part names declare -F; };
  builtin printf '\0sb:saved \0';
};
__sb_last() { builtin set +euxv; __sb_save all >&245 || __sb_save all >&241; };
__sb_guard() { builtin trap '{ \__sb_last; } 2>/dev/null' EXIT; };
__sb_trapped() { [[ ${3-} == *__sb_last* ]] || __sb_command=${3-}; };
readonly -f __sb_say __sb_part __sb_save __sb_last __sb_guard __sb_trapped;
shopt -s expand_aliases;
__sb_guard;
{
  exec 240<&- 241<&- 242<&- 243<&-;
  until
    [[ $__sb_go != run ]] || builtin break;
    __sb_go=;
    until builtin read -r -n 1 -u 244 __sb_wake && __sb_go=woken || (( $? <= 128 )); do ((1)); done;
    [[ $__sb_go ]] && builtin . /proc/self/fd/246;
    [[ $__sb_go != run && $__sb_go != done ]];
  do
    [[ $__sb_go == run ]] || { __sb_say done; builtin continue; };
    __sb_status=;
    exec <"$__sb_in" >|"$__sb_out" 2>|"$__sb_err" && builtin read -r -n 1 -u 246 __sb_wake
      || builtin exit;
    for __sb_go in run; do
      builtin export -n __sb_command __sb_go __sb_wake __sb_status __sb_in __sb_out __sb_err __sb_watch;
      builtin eval -- "$__sb_command" && { ((1)); } >&- 2>&-;
    done;
    {
      __sb_status=$? __sb_command=;
      [[ $__sb_watch != *builtin* ]] || {
        POSIXLY_CORRECT=1; unset -f builtin; unset POSIXLY_CORRECT;
        builtin shopt -s expand_aliases; builtin shopt -u inherit_errexit;
      };
      builtin trap - DEBUG ERR RETURN;
      builtin set +euxvET +o pipefail;
      builtin unset -f exec;
      [[ $__sb_watch != *trap* ]] || builtin eval "\\__sb_trapped $(builtin trap -p EXIT)";
    } >&- 2>&- || builtin exit;
    __sb_guard;
    [[ -z $__sb_command ]] || { (builtin exit "$__sb_status"); builtin eval -- "$__sb_command"; };
    exec </dev/null >/dev/null 2>&1;
    __sb_go=;
    builtin printf -v __sb_go ended && [[ $__sb_go ]] && __sb_say ended "$__sb_status"
      || exit "$__sb_status";
  done;
} 240<&243 241<&243 242<&243
""".replace("\n", " ")

DONE = b"\n__sb_go=done\n"
REFUSED = b" || { \\__sb_say refused; __sb_go=done; \\builtin return; }\n"


def quote(text: str | bytes) -> bytes:
    data = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return b"'" + data.replace(b"'", b"'\\''") + b"'"


def export(variables: dict[str, str]) -> bytes:
    """One command, with no line end."""
    if not variables:
        return b"((1))"
    return b"\\builtin export " + b" ".join(quote(f"{name}={value}") for name, value in variables.items())


def unset(names: list[str]) -> bytes:
    return b" ".join([b"\\builtin unset -v", *map(quote, names)])


def enter(folder: str | bytes) -> bytes:
    return b"\\builtin cd -- " + quote(folder)


def save(everything: bool) -> bytes:
    return b"\n\\__sb_save %b >&245" % (b"all" if everything else b"variables")


def reset(descriptors: set[int]) -> bytes:
    """Ends what lasts for one action, and is too slow to end after each: descriptors and signal traps."""
    return b"".join(b"\\exec %d>&-\n" % fd for fd in descriptors) + b"\\builtin trap - %b\n" % _SIGNALS


def _set_command(command: bytes) -> bytes:
    # Bash takes quadratic time over one word with many quotes in it.
    pieces = b" ".join(quote(command[start : start + 4096]) for start in range(0, len(command) + 1, 4096))
    return b"\\builtin printf -v __sb_command %%s %b" % pieces


def in_subshell(command: bytes) -> bytes:
    return b'(%b; \\builtin eval -- "$__sb_command")' % _set_command(command)


def run(command: bytes, stdin: str, stdout: str, stderr: str, watch: str = "") -> bytes:
    """`watch` names what needs extra care afterwards: `trap` and `builtin`."""
    rest = b"__sb_in=%b __sb_out=%b __sb_err=%b __sb_watch=%b" % (
        *map(quote, (stdin, stdout, stderr, watch)),
    )
    return b"%b\n%b __sb_go=run\n" % (_set_command(command), rest)
