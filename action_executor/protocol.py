"""The wire format between orchestrator and executor. Every import here is paid per sandbox.

HTTP/1.1 with keep-alive and no idle timeout, always dialled by the orchestrator. Each request has
`Authorization: Bearer TOKEN` (else 401) and `X-Fence: N` (409 `fenced` below the highest seen). All but
`/activate` have `X-Boot: ID` (409 `wrong_boot` for another boot, or before activation). A refusal is
`{"code", "message"}`. Bodies have a Content-Length or are chunked.

POST /activate                 Activation -> Hello. May be repeated; it disturbs no running action
POST /actions/ID               Request -> frames. An ID runs once: a repeat joins it, or gets its result.
                               It goes on when the connection drops. Actions run one at a time, and
                               a new one acknowledges those that have ended (then 410 `acknowledged`)
DELETE /actions/ID             acknowledges it, which frees its result -> 204
POST /actions/ID/interrupt     kills what it started, and ends it as `cancelled` -> 204. An ID that has
                               not arrived yet will end so without running
PUT, GET /files?path=P         exact bytes. PUT makes parents, takes `&mode=OCTAL`, replaces the file only
                               once the body is whole, and answers {"size"}. GET has a Content-Length
PUT, GET /archive?path=P       a folder's contents as a tar stream. PUT answers {"size"}
GET /folder?path=P             -> {"entries", "truncated"}, in no order
GET /usage                     -> Usage
GET /egress                    waits for the next client of PROXY_PORT, answers 101, then carries its bytes
GET /ports/N                   connects to that port on the sandbox's loopback, answers 101, carries bytes
GET /shell                     answers 101, then frames both ways: an interactive bash on a terminal

File refusals: 404 `file_not_found`, 403 `file_not_permitted`, 400 `not_a_file` or `bad_archive`,
507 `disk_full`.
"""

from __future__ import annotations

from _struct import Struct

VERSION = "0.1.0"
# Raised when an orchestrator of this release cannot give new actions to an earlier executor.
# Activation, and asking again for an action's result, must work across all revisions.
REVISION = 1

BUNDLE_DIR = "/.sandbox/bundle"
PROXY_PORT = 43128
# In a pod: where its helpers see the claim and the bundle to be, and two of their exit codes.
POD_CLAIM_DIR, POD_STAGE_DIR = "/.sandbox/claim", "/.sandbox/stage"
POD_WRONG_VOLUME, POD_NOT_ISOLATED = 78, 79
TRUST_FILE = "/tmp/.sandbox-ca.pem"

# The reply to an action is frames: a kind, a length and that many bytes. First, if `live`, any number of
# STDOUT and STDERR; then RESULT; then one TEXT for each entry of its `texts`, in order.
FRAME = Struct("!BI")
# A live frame starts with the offset of its first byte. A jump means output that was not kept.
OFFSET = Struct("!Q")
STDOUT, STDERR, RESULT, TEXT = 1, 2, 3, 4
LIVE_FRAME_BYTES = 1 << 20
MAX_OUTPUT = 64 << 20
MAX_FILE_TEXT = 16 << 20
# How much of a terminal's latest output its screen is drawn from.
MAX_REPLAY = 256 << 10
# The frames of /shell. START has a Request's `environment`, `secrets` and `action`; EXIT has one byte.
SHELL_START, SHELL_DATA, SHELL_RESIZE, SHELL_EXIT = 1, 2, 3, 4

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NotRequired, TypedDict

    class Activation(TypedDict):
        workdir: str
        # No file may grow past this.
        file_size_limit: int
        # A certificate in PEM. TRUST_FILE is then kept as the image's own roots plus this one.
        trust: str | None

    class Hello(TypedDict):
        revision: int
        version: str
        boot_id: str

    class Request(TypedDict):
        # As the public API takes it, with `timeout` and `max_output` filled in for every kind.
        action: dict[str, Any]
        # Exported when they differ from the previous request's, so a command may override them.
        environment: dict[str, str]
        # Exported for every action. A name that is no longer given, here or above, is unset.
        secrets: dict[str, str]
        # Bytes to keep beyond each side of a cut, so that a secret across it can still be recognised.
        margin: int
        # Send the output kept so far, then all further output; the command waits for this reader.
        live: bool

    class Result(TypedDict):
        """Other keys, such as `exit_code`, become fields of the observation.

        Some only help with masking: the texts `before` and `after` surround `content` or `terminal`,
        `growing` says that more may follow them, and `first_line` asks for line numbers.
        """

        status: str
        error: NotRequired[dict[str, str]]
        # Field name -> [bytes produced, bytes of head, bytes of tail]; its TEXT frame is head then tail.
        # Up to `max_output + 2 * margin` bytes are all head. Of more, each is `max_output // 2 + margin`.
        texts: dict[str, list[int]]

    class Usage(TypedDict):
        # On disk, under the workdir and HOME.
        disk_bytes: int
        # Processes other than the executor and its idle shell.
        processes: int
        # Whether there are files that only memory holds (/dev/shm), which a stop would lose.
        volatile_files: bool
