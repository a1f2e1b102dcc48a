"""Acting as another user, which only a sandbox that runs as root can."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inspect_ai.util import SandboxUnavailableError, SandboxUserUnsupportedError

from orchestrator import AsyncConversationHandle
from orchestrator.integrations.calls import perform

# What runs as root is named in full, since the image's PATH may hold folders that others can write to.
_SETPRIV, _SU = "/usr/bin/setpriv", "/bin/su"
_SURVEY = f"""echo "$UID"
[[ -x {_SETPRIV} && ! -L {_SETPRIV} ]] && echo setpriv || echo su
echo "$(</etc/passwd)"
"""


class Switch(NamedTuple):
    """How to run a command as a user. Empty for the sandbox's own."""

    words: Sequence[str] = ()
    env: Mapping[str, str] = {}


async def switch_to(conversation: AsyncConversationHandle, user: str | None) -> Switch:
    """`user` is a name or a uid. Accounts come and go, so each call looks again."""
    if user is None:
        return Switch()
    survey = await perform(conversation, {"kind": "run", "command": _SURVEY})
    if survey.status != "ok":
        raise SandboxUnavailableError(survey.error.message if survey.error else survey.status)
    own, tool, *lines = survey.stdout.split("\n")
    accounts = (fields for line in lines if len(fields := line.split(":")) == 7)
    account = next((fields for fields in accounts if user in (fields[0], fields[2])), None)
    if own == (account[2] if account else "0" if user == "root" else user):
        return Switch()
    if own != "0":
        raise SandboxUserUnsupportedError(
            f"This sandbox runs as uid {own} and cannot gain privileges, so it cannot act as {user}. "
            "Use a profile whose user is root."
        )
    if not account:
        raise SandboxUserUnsupportedError(f"The sandbox's /etc/passwd has no user {user}.")
    name, _, uid, gid, _, home, _ = account
    if tool == "setpriv":
        words = [_SETPRIV, f"--reuid={uid}", f"--regid={gid}", "--init-groups", "--"]
    else:  # BusyBox, whose setpriv changes no user.
        words = [_SU, "-m", "-s", "/bin/sh", "-c", 'exec "$@"', "--", name, "sh"]
    return Switch(words, {"HOME": home, "USER": name, "LOGNAME": name})
