"""The two kinds of model, and the constrained strings that they share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints


class Request(BaseModel):
    """What a client sends. An unknown field is refused, since it is usually a misspelling."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


class Reply(BaseModel):
    """What the service sends. Unknown fields are kept, so an SDK works with a newer service."""

    model_config = ConfigDict(extra="allow", defer_build=True)


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]*$", max_length=128)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=128)]
# The kernel takes no NUL in a path, an argument or a variable. A constraint also refuses lone surrogates.
NoNul = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
Text = Annotated[str, StringConstraints(min_length=0)]
Line = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]*$", max_length=512)]
FilePath = Annotated[NoNul, StringConstraints(min_length=1, max_length=4096)]
AbsolutePath = Annotated[str, StringConstraints(pattern=r"^/[^\x00-\x1f]+$", max_length=4096)]
ImageName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$", max_length=512)]
Seq = Annotated[int, Field(ge=1, le=1 << 53)]
Seconds = Annotated[float, Field(gt=0, le=10 * 365 * 86400)]
Environment = Annotated[dict[Variable, Annotated[NoNul, Field(max_length=100_000)]], Field(max_length=1000)]


def _known_zone(name: str) -> str:
    from zoneinfo import ZoneInfo

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("no such time zone; write one like Europe/Paris") from None
    return name


TimeZone = Annotated[Line, AfterValidator(_known_zone)]
