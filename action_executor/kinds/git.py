"""Clones the workspace's repository, and tells what has changed in it. The image's own git does the work."""

from __future__ import annotations

import os
import re

from action_executor import launching, loop
from action_executor.jobs import Stopped
from action_executor.kinds import tree
from action_executor.loop import Wait
from action_executor.output import Text
from action_executor.protocol import MAX_FILE_TEXT
from action_executor.walking import first
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.protocol import Request
    from action_executor.sandbox import Sandbox

_REFUSALS = {
    90: ("git_missing", "This image has no git. Install it, such as with `apt-get install git`."),
    91: ("not_a_repository", "That path is in no git repository. Give `path`, or run `git init`."),
    92: ("bad_ref", "The repository has no such branch, tag or commit."),
}
_PRELUDE = r"""
unset -f git; unalias -a; set +C
type -P git >/dev/null || exit 90
export GIT_TERMINAL_PROMPT=0 GIT_LITERAL_PATHSPECS=1
"""
# New files are entered in a copy of the index, by name only, so that the repository stays as it is.
_COMPARE = r"""
top=$(git rev-parse --show-toplevel) && index=$(git rev-parse --git-path index) || exit 91
if [[ $SB_BASE ]]; then base=$(git rev-parse -q --verify "$SB_BASE^{commit}") || exit 92
else base=$(git rev-parse -q --verify refs/sandbox/start || git rev-parse -q --verify HEAD ||
            git hash-object -t tree /dev/null); fi
echo "$base" >&3
[[ ! -e $index ]] || cp -p "$index" "$SB_INDEX" || exit
export GIT_INDEX_FILE=$SB_INDEX
git -c core.splitIndex=false add --intent-to-add --ignore-removal --ignore-errors -- "$SB_PATH"
git -c core.quotePath=false diff --no-color --no-ext-diff --no-textconv --no-relative --find-renames \
  --src-prefix=a/ --dst-prefix=b/ $SB_OPTIONS "$base" -- "$SB_PATH"
"""
_CLONE = r"""
options=()
if [[ $SB_TOKEN ]]; then
  [[ ${!SB_TOKEN} ]] || { echo "The profile gives no secret as $SB_TOKEN." >&2; exit 1; }
  helper='!f() { test "$1" != get || printf "username=x-access-token\npassword=%s\n" "$'$SB_TOKEN'"; }; f'
  options=(-c credential.helper= -c "credential.$SB_ORIGIN.helper=$helper")
fi
git "${options[@]}" clone --quiet ${SB_DEPTH:+--depth "$SB_DEPTH" --no-single-branch} \
  ${SB_REF:+--no-checkout} -- "$SB_URL" . || exit
if [[ $SB_REF ]] && ! git checkout --quiet --force "$SB_REF" -- 2>/dev/null; then
  git "${options[@]}" fetch --quiet ${SB_DEPTH:+--depth "$SB_DEPTH"} origin "$SB_REF" || exit 92
  git checkout --quiet --force --detach FETCH_HEAD || exit
fi
! git rev-parse -q --verify HEAD >&3 || git update-ref refs/sandbox/start HEAD
"""
_CHANGES = {"A": "added", "D": "deleted", "R": "renamed"}
# Git ends this line with one from the file, cut at 80 bytes, and so perhaps in the middle of a secret.
_HUNK = re.compile(rb"\n(@@ -[0-9,]+ \+[0-9,]+ @@) [^\n]*")


async def _git(
    job: Job, sandbox: Sandbox, script: str, cwd: str, env: dict[str, str], take: Callable[[bytes], object]
) -> str:
    """Gives what the script wrote to descriptor 3. What git says is kept only if it fails."""
    request: Request = {**job.request, "action": {"cwd": cwd, "env": env}}
    said, base = Text(1 << 20, 1 << 19), bytearray()
    pipes = [launching.pipe(0) for _ in range(3)]
    takers: list[Callable[[bytes], object]] = [take, said.add, base.extend]
    outlets = [launching.Outlet(ends[0], taker) for ends, taker in zip(pipes, takers, strict=True)]
    streams = [os.open(os.devnull, os.O_RDONLY), *(ends[1] for ends in pipes)]
    for outlet in outlets:
        loop.spawn(outlet.pump())
    try:
        program = await launching.launch(sandbox, request, _PRELUDE + script, streams)
        await Wait(program.exited, job.interrupted, deadline=job.deadline)
    finally:
        for fd in streams:
            os.close(fd)
        for outlet in outlets:
            outlet.collect()
            outlet.close()
    if not program.exited.is_set:
        await program.kill()
        raise Stopped
    if code := program.child.exit_code:
        job.attach_ends("stderr", said.head)
        raise Refusal(400, *_REFUSALS.get(code, ("git_failed", f"Git failed with status {code}.")))
    return base.decode().strip()


async def _compare(job: Job, sandbox: Sandbox, options: str, take: Callable[[bytes], object]) -> str:
    path = sandbox.resolve(job.action.get("path", "."))
    folder, name = (path, ".") if os.path.isdir(path) else os.path.split(path)
    index = f"/tmp/.sandbox-{os.urandom(8).hex()}.index"
    env = {"SB_BASE": job.action.get("base", ""), "SB_INDEX": index, "SB_PATH": name, "SB_OPTIONS": options}
    try:
        return await _git(job, sandbox, _COMPARE, folder, env, take)
    finally:
        for leftover in filter(os.path.lexists, (index, f"{index}.lock")):
            os.unlink(leftover)


async def changes(job: Job, sandbox: Sandbox) -> Fields:
    listing = Text(MAX_FILE_TEXT, MAX_FILE_TEXT // 2)
    base = await _compare(job, sandbox, "--name-status -z", listing.add)

    def entries() -> Iterator[Fields]:
        words = iter(os.fsdecode(bytes(listing.head)).split("\0")[:-1])
        for status, path in zip(words, words, strict=False):
            entry: Fields = {"path": path, "change": _CHANGES.get(status[0], "modified")}
            yield entry | {"path": next(words, path), "old_path": path} if status[0] == "R" else entry

    found = first("changes", entries(), job.action.get("limit"))
    return found | {"base": base, "truncated": found["truncated"] or bool(listing.tail)}


async def diff(job: Job, sandbox: Sandbox) -> Fields:
    text, pending = job.open_text("diff"), b""

    def take(data: bytes) -> None:
        nonlocal pending
        data = pending + data
        cut = data.rfind(b"\n", max(len(data) - 256, 0))
        data, pending = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        text.add(_HUNK.sub(rb"\n\1", data))

    base = await _compare(job, sandbox, "--binary" if job.action.get("binary") else "", take)
    text.add(pending)
    return {"base": base}


async def clone(job: Job, sandbox: Sandbox) -> Fields:
    """For a new workspace, whose contents it replaces. Clients cannot ask for it."""
    if failure := await tree.empty(job, sandbox):
        return failure
    action = job.action
    env = {
        "SB_URL": action["url"],
        "SB_ORIGIN": "/".join(action["url"].split("/")[:3]),
        "SB_REF": action.get("ref", ""),
        "SB_DEPTH": str(action.get("depth", "")),
        "SB_TOKEN": action.get("token_variable", ""),
    }
    try:
        return {"base": await _git(job, sandbox, _CLONE, ".", env, len)}
    except Refusal as refusal:
        if refusal.code == "git_failed":
            refusal.body["message"] += (
                " Check the URL, and that the profile allows its host and has its secret."
            )
        raise
