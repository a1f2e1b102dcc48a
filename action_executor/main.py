"""The bundle's command line. Each subcommand imports only what it needs."""

import gc
import sys

USAGE = """usage: serve --token-sha256 HEX --listen boot:PATH|fd:N|tcp:PORT|abstract:NAME
       relay NAME
       pod-prepare WORKSPACE_ID new|old
       pod-populate WORKSPACE_ID WORKDIR HOME WORKDIR_ON_CLAIM HOME_ON_CLAIM
       pod-serve TOKEN_SHA256 PORT [ADDRESS:PORT]..."""


def main() -> None:
    match sys.argv[1:]:
        case ["serve", "--token-sha256", digest, "--listen", spec] | [
            "serve",
            "--listen",
            spec,
            "--token-sha256",
            digest,
        ]:
            gc.disable()  # Until it has booted: imports make no garbage.
            from action_executor.server import serve

            serve(digest, spec)
        case ["relay", name]:
            from action_executor.relay import relay

            relay(name)
        case ["pod-prepare", workspace_id, age]:
            from action_executor.pod import prepare

            prepare(workspace_id, new=age == "new")
        case ["pod-populate", *arguments]:
            from action_executor.pod import populate

            populate(*arguments)
        case ["pod-serve", digest, port, *targets]:
            gc.disable()
            from action_executor.pod import hold
            from action_executor.server import serve

            hold(targets)
            serve(digest, f"tcp:{port}")
        case _:
            sys.exit(USAGE)
