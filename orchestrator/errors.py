"""Every error that the service raises and the SDK raises again, under the same code.

OrchestratorError
├── InvalidRequest        NotAFile, BadArchive, ImageUnavailable, SecretUnavailable
├── Unauthorized
├── Forbidden             FileNotPermitted, Denied (by a hook)
├── NotFound              ConversationNotFound, ProfileNotFound, SecretNotFound, FileNotFound
├── Conflict              ConversationEnded, IdentityMismatch, SandboxFailed, TurnOver
├── TooLarge              DiskFull
├── OverCapacity          waiting helps
├── Unavailable           EngineUnavailable, StoreUnavailable, Interrupted (resending helps)
└── ConfigError           the service cannot start like this
"""

from typing import ClassVar


class OrchestratorError(Exception):
    """The message names the cause and says what to do."""

    code: ClassVar[str] = "internal_error"
    _by_code: ClassVar[dict[str, type["OrchestratorError"]]] = {}

    def __init_subclass__(cls, code: str | None = None) -> None:
        """A class that the SDK does not import must keep its parent's code, or the SDK could not raise it."""
        if code:
            cls.code = code
            cls._by_code[code] = cls

    @classmethod
    def from_code(
        cls, code: str, message: str, default: type["OrchestratorError"] | None = None
    ) -> "OrchestratorError":
        return cls._by_code.get(code, default or OrchestratorError)(message)

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": str(self)}


class InvalidRequest(OrchestratorError, code="invalid_request"): ...


class NotAFile(InvalidRequest, code="not_a_file"): ...


class BadArchive(InvalidRequest, code="bad_archive"): ...


class ImageUnavailable(InvalidRequest, code="image_unavailable"): ...


class SecretUnavailable(InvalidRequest, code="secret_unavailable"): ...


class Unauthorized(OrchestratorError, code="unauthorized"): ...


class Forbidden(OrchestratorError, code="forbidden"): ...


class FileNotPermitted(Forbidden, code="file_not_permitted"): ...


class Denied(Forbidden, code="denied"): ...


class NotFound(OrchestratorError, code="not_found"): ...


class ConversationNotFound(NotFound, code="conversation_not_found"): ...


class ProfileNotFound(NotFound, code="profile_not_found"): ...


class SecretNotFound(NotFound, code="secret_not_found"): ...


class FileNotFound(NotFound, code="file_not_found"): ...


class Conflict(OrchestratorError, code="conflict"): ...


class ConversationEnded(Conflict, code="conversation_ended"): ...


class TurnOver(Conflict, code="turn_over"): ...


class IdentityMismatch(Conflict, code="identity_mismatch"): ...


class SandboxFailed(Conflict, code="sandbox_failed"): ...


class TooLarge(OrchestratorError, code="too_large"): ...


class DiskFull(TooLarge, code="disk_full"): ...


class OverCapacity(OrchestratorError, code="over_capacity"): ...


class Unavailable(OrchestratorError, code="unavailable"): ...


class EngineUnavailable(Unavailable, code="engine_unavailable"): ...


class StoreUnavailable(Unavailable, code="store_unavailable"): ...


class Interrupted(Unavailable, code="interrupted"): ...


class ConfigError(OrchestratorError, code="config_error"): ...
