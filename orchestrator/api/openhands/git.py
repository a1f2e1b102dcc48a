"""Their view of git: the changed files under a folder, and one file's text before and after."""

import posixpath

from fastapi import APIRouter, Request

from orchestrator.api.openhands.admission import conversation
from orchestrator.api.openhands.commands import MAX_OUTPUT
from orchestrator.conversations.held import Held
from orchestrator.errors import Denied, FileNotFound, InvalidRequest, OrchestratorError, TooLarge
from orchestrator.models.actions import BaseAction, GitChanges, Observation, Read, Run
from orchestrator.models.base import FilePath

router = APIRouter(prefix="/api/git", include_in_schema=False)

_STATUSES = {"added": "ADDED", "renamed": "ADDED", "deleted": "DELETED", "modified": "UPDATED"}
# Their client waits no longer.
_TIMEOUT = 60
_NO_REPOSITORY, _NO_ORIGINAL = 91, 92
# Their users clone with a command, and expect committed work to show, also once it is pushed.
_PRELUDE = r"""
type -P git >/dev/null || { echo 'This image has no git. Install it.' >&2; exit 1; }
base() {
  git rev-parse -q --verify refs/sandbox/start && return
  ! git diff --quiet '@{upstream}' -- && git merge-base HEAD '@{upstream}' && return
  for ref in origin/HEAD main master HEAD; do git merge-base HEAD "$ref" && return; done
} 2>/dev/null
"""
# For the folder, and each repository right under it: its name, its place in its repository, and the base.
_REPOSITORIES = r"""
for marker in . */.git; do (
  [[ -e $marker ]] && cd "./${marker%.git}" && prefix=$(git rev-parse --show-prefix 2>/dev/null) &&
    printf '%s\0' "${marker%/.git}" "$prefix" "$(base)"
) done; true
"""
# A deleted file's folder may be gone too.
_ORIGINAL = rf"""
folder=${{FILE%/*}}; until [[ -d $folder/ ]]; do folder=${{folder%/*}}; done
cd "$folder/" && git rev-parse --git-dir &>/dev/null || exit {_NO_REPOSITORY}
commit=$(base) && git cat-file blob "$commit:.${{FILE#"$folder"}}" 2>/dev/null || exit {_NO_ORIGINAL}
"""


async def _observe(held: Held, action: BaseAction) -> Observation:
    job = await held.lane.submit(action)
    await held.ledger.until(lambda: job.observation)
    seen = Observation.model_validate_json(job.observation or "")
    if seen.status != "ok":
        code, message = (seen.error.code, seen.error.message) if seen.error else ("", f"Git: {seen.status}.")
        raise OrchestratorError.from_code(
            code, message, Denied if seen.status == "denied" else InvalidRequest
        )
    if seen.truncated:
        raise TooLarge("That is too much to show at once. Name a smaller folder, or run git as a command.")
    return seen


def _timeout(held: Held) -> float:
    return min(_TIMEOUT, held.record.terms.max_timeout)


async def _script(held: Held, script: str, cwd: str, **env: str) -> Observation:
    action = Run(
        command=_PRELUDE + script,
        cwd=cwd,
        env=env,
        timeout=_timeout(held),
        max_output=MAX_OUTPUT,
        subshell=True,
    )
    seen = await _observe(held, action)
    if seen.exit_code not in (0, _NO_REPOSITORY, _NO_ORIGINAL):
        raise InvalidRequest(seen.stderr[-2000:] or f"Git failed with status {seen.exit_code}.")
    return seen


@router.get("/changes")
async def changes(request: Request, path: FilePath) -> list[dict[str, str]]:
    """Paths start at `path`. A rename is a deletion and an addition, since their type has one path."""
    found: dict[str, str] = {}
    async with conversation(request) as held:
        words = iter((await _script(held, _REPOSITORIES, path)).stdout.split("\0"))
        for folder, prefix, base in zip(words, words, words, strict=False):
            found.pop(folder, None)  # To the repository around it, a nested one is a single entry.
            action = GitChanges(
                path=posixpath.join(path, folder), base=base or None, limit=100_000, timeout=_timeout(held)
            )
            for change in (await _observe(held, action)).changes or ():
                for name, status in ((change.old_path, "DELETED"), (change.path, _STATUSES[change.change])):
                    if name:
                        found[posixpath.normpath(f"{folder}/{name.removeprefix(prefix)}")] = status
    return [{"path": name, "status": status} for name, status in sorted(found.items())]


def _shown(text: str | None) -> str:
    """As their clients are used to it: with no last line end, and empty for a binary file."""
    return "" if not text or "\0" in text else text.replace("\r\n", "\n").removesuffix("\n")


@router.get("/diff")
async def diff(request: Request, path: FilePath) -> dict[str, str | None]:
    async with conversation(request) as held:
        path = posixpath.normpath(posixpath.join(held.record.placement.workdir, path))
        original = await _script(held, _ORIGINAL, ".", FILE=path)
        if original.exit_code == _NO_REPOSITORY:
            return {"original": None, "modified": None}
        try:
            modified = (await _observe(held, Read(path=path))).content
        except FileNotFound:
            if original.exit_code == _NO_ORIGINAL:
                raise
            modified = None
    return {"original": _shown(original.stdout), "modified": _shown(modified)}
