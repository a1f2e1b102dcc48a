"""Small questions about a conversation, and a command that waits to be let go."""

from orchestrator.errors import FileNotFound
from tests.support.waiting import until


def held_until(flag):
    """A command that says when it has begun, and ends once the file `flag` exists."""
    return f"touch {flag}.begun; until test -e {flag}; do sleep .02; done"


def begin(conversation, command, flag="go", **fields):
    """Submits `command` behind `held_until`, and gives its id once it is running."""
    action_id = conversation.submit({"kind": "run", "command": f"{held_until(flag)}; {command}", **fields})
    until(lambda: exists(conversation, f"{flag}.begun"))
    return action_id


def exists(conversation, path):
    try:
        conversation.download(path)
    except FileNotFound:
        return False
    return True


def reaches(conversation, state):
    until(lambda: conversation.refresh().state == state)
    return conversation.info


def logged(conversation, kind):
    return [event for event in conversation.events() if event.kind == kind]
