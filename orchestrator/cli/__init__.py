"""`sandboxctl`. A new command is a function, or a Typer group, and one line in COMMANDS."""

import io
import signal
import sys
from importlib import import_module

import typer

from orchestrator.cli.options import OWN_FAILURE, EndsInCommand
from orchestrator.cli.terminal import say
from orchestrator.errors import OrchestratorError

# Only the module of the command that was asked for is imported.
COMMANDS = {
    "demo": "demo:demo",
    "run": "commands:run",
    "serve": "serve:serve",
    "mcp": "mcp:mcp",
    "start": "conversations:start",
    "exec": "commands:execute",
    "ls": "conversations:ls",
    "inspect": "conversations:inspect",
    "events": "conversations:events",
    "console": "console:console",
    "trace": "trace:trace",
    "send": "trace:send",
    "schedule": "schedules:schedule",
    "cp": "copy:cp",
    "shell": "shell:shell",
    "python": "tools:python",
    "act": "tools:act",
    "follow": "tools:follow",
    "interrupt": "tools:interrupt",
    "diff": "tools:diff",
    "process": "processes:process",
    "port": "ports:port",
    "preview": "ports:preview",
    "snapshot": "snapshots:snapshot",
    "fork": "snapshots:fork",
    "pause": "lifecycle:pause",
    "resume": "lifecycle:resume",
    "cancel": "lifecycle:cancel",
    "rm": "lifecycle:rm",
    "prune": "lifecycle:prune",
    "verify": "health:verify",
    "doctor": "health:doctor",
    "secret": "secrets:secret",
    "profile": "profiles:profile",
    "key": "keys:key",
    "master-key": "keys:master_key",
}
# These take the user's command line, and give its exit status.
_END_IN_COMMAND = ("run", "exec")


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in names:
        module, attribute = COMMANDS[name].split(":")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name, cls=EndsInCommand if name in _END_IN_COMMAND else None)(command)
    return app


def _root() -> None:
    """A sandbox for each agent conversation.

    Uses the server at ORCHESTRATOR_URL, or else a local one that it starts when needed.
    """


def _terminate(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name != "serve":
        # As exceptions, these unwind through the same cleanup as Ctrl-C.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build([name] if name in COMMANDS else list(COMMANDS))(prog_name="sandboxctl")
    except (OrchestratorError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(OWN_FAILURE if name in _END_IN_COMMAND else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
