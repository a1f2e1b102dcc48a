"""`demo`: the three main uses on a real engine. Every claim that it prints is checked first."""

import hashlib
import secrets
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from typer import Exit

from orchestrator import Client, Conversation, ConversationHandle, Output
from orchestrator.cli import options
from orchestrator.cli.options import ABANDON_SECONDS, connect
from orchestrator.cli.terminal import inert, print_checks, say
from orchestrator.errors import NotFound

# Output never shows a secret, so the demo tells values apart by a hash.
FINGERPRINT = 'printf %s "$API_TOKEN" | sha256sum | cut -c1-12'


def demo(image: options.Image = None) -> None:
    """Show isolation, secret rotation and a verified teardown, and leave nothing behind."""
    with connect() as client, ExitStack() as cleanup:
        _heading("1. Two conversations share no file and no secret")
        run = f"demo-{secrets.token_hex(4)}"
        first, second = (Party(client, cleanup, run, name, image) for name in ("a", "b"))
        _show_isolation(first, second)
        _heading("2. A rotation reaches the next action of a running conversation")
        _show_rotation(first, second)
        _heading("3. Cancelled means observed gone")
        _show_teardown(first, second)
    _heading("Done. Both sandboxes, their workspaces and profiles are removed, and the secrets revoked.")


class Party:
    """A conversation with a profile and a secret of its own."""

    def __init__(self, client: Client, cleanup: ExitStack, run: str, name: str, image: str | None) -> None:
        self.name, self.id, self._client = name, f"{run}-{name}", client
        cleanup.callback(_remove, client.secrets.revoke, self.id)
        self.rotate()
        cleanup.callback(_remove, client.profiles.delete, self.id)
        with _to_its_end():
            client.profiles.put(self.id, image=image, secrets={"API_TOKEN": self.id})
        self.conversation: ConversationHandle = cleanup.enter_context(
            client.conversation(id=self.id, profile=self.id, abandon_after=ABANDON_SECONDS, delete=True)
        )
        sandbox = self.conversation.info.sandbox
        _line(f"Started {self.id} on {sandbox.backend}, image {sandbox.image}")

    def rotate(self) -> int:
        self.value = secrets.token_urlsafe(24)
        with _to_its_end():
            return self._client.secrets.put(self.id, self.value).version

    def run(self, command: str) -> str:
        _line(f"{self.name}$ {command}")
        observation = self.conversation.run(command)
        for line in (observation.stdout + observation.stderr).splitlines():
            _line(f"   {line}")
        return observation.stdout.strip()

    def has_its_value(self) -> bool:
        return self.run(FINGERPRINT) == hashlib.sha256(self.value.encode()).hexdigest()[:12]


@contextmanager
def _to_its_end() -> Iterator[None]:
    """Holds one signal back, or the cleanup could overtake a write that is on its way. A second gets in."""
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    held: list[int] = []

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        held.append(number)
        restore()

    try:
        for number in usual:
            signal.signal(number, hold)
        yield
    finally:
        restore()
        for caught in held:
            signal.raise_signal(caught)


def _remove(remove: Callable[[str], object], name: str) -> None:
    with suppress(NotFound):  # Interrupted before it was made.
        remove(name)


def _heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def _line(text: str) -> None:
    print(f"   {inert(text)}", flush=True)


def _claim(holds: bool, text: str) -> None:
    if not holds:
        say(f"FAILED, this does not hold: {text}")
        raise Exit(1)
    _line(f"ok: {text}")


def _show_isolation(first: Party, second: Party) -> None:
    written = first.run("echo mine | tee notes.txt > /tmp/notes.txt; cat notes.txt /tmp/notes.txt")
    seen = second.run("cat notes.txt /tmp/notes.txt")
    _claim(written == "mine\nmine" and not seen, "b sees none of a's files")
    _claim(first.has_its_value() and second.has_its_value(), "each has its own API_TOKEN")
    shown = first.run("echo $API_TOKEN")
    _claim(bool(shown) and first.value not in shown, "the value is masked in output")


def _show_rotation(first: Party, second: Party) -> None:
    before = first.run("step=2; echo shell $$, step $step")
    _line(f"Rotated a's secret to version {first.rotate()}")
    _claim(first.has_its_value(), "a has the new value")
    _claim(first.run("echo shell $$, step $step") == before, "in the same shell, with no restart")
    _claim(second.has_its_value(), "b's value is as it was")


def _show_teardown(first: Party, second: Party) -> None:
    conversation = first.conversation
    first.run("nohup setsid sleep 3600 > /dev/null 2>&1 & child=$!; disown")
    _claim(first.run("kill -0 $child && echo alive") == "alive", "a detached child is running")
    listed = _docker_ps(conversation.refresh())
    before = conversation.info

    def cancel_once_started(_: Output) -> None:
        if conversation.info.state == "running":
            _line("Cancelling a in mid-command")
            conversation.cancel()

    command = "echo working; sleep 3600"
    _line(f"{first.name}$ {command}")
    observation = conversation.run(command, on_output=cancel_once_started, timeout=60)
    _claim(observation.status == "cancelled", "the command ended as cancelled")
    receipt = conversation.info.teardown
    print("\nReceipt")
    print_checks(receipt.checks if receipt else [])
    print()
    _claim(bool(receipt and receipt.verified), "the teardown is verified")
    if listed:
        _line(f"Before, docker ps -a had: {listed}")
        _claim(_docker_ps(before) == "", "docker ps -a no longer has it")
    _claim(second.run("echo still here") == "still here", "b goes on")


def _docker_ps(conversation: Conversation) -> str | None:
    """The sandbox's line in the engine's own listing. None if there is no asking the engine from here."""
    sandbox = conversation.sandbox
    if sandbox.backend != "docker" or not sandbox.id or not shutil.which("docker"):
        return None
    command = ["docker", "ps", "-a", "--no-trunc", "--format", "{{.ID}}\t{{.Names}}  {{.Status}}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return None
    return next((line.partition("\t")[2] for line in done.stdout.splitlines() if sandbox.id in line), "")
