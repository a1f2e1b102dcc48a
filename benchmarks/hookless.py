"""`sandboxctl` with every look for hooks cut out of an action's path: what hooks' cost is measured from."""

from orchestrator.cli import main
from orchestrator.conversations import dispatch, hooking
from orchestrator.conversations.vetting import Vetting
from orchestrator.hooks.chain import Verdict

_NOTHING = Verdict()


async def _unvetted(vetting, job, fields):
    return fields, _NOTHING, _NOTHING


Vetting.after = _unvetted
hooking.hooks_at = hooking.log_verdict = dispatch.hooks_at = lambda *_: ()
main()
