"""The bundle's command line. Each subcommand imports only what it needs."""

import gc
import sys

USAGE = """usage: serve --token-sha256 HEX --listen boot:PATH|fd:N|tcp:PORT|abstract:NAME
       relay NAME
       install DEST
       seed SRC DEST"""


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
        case ["install", dest]:
            from action_executor.copying import install

            install(dest)
        case ["seed", source, dest]:
            from action_executor.copying import seed

            seed(source, dest)
        case _:
            sys.exit(USAGE)
