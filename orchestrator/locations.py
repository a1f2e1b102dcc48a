"""Where a user's files are. Shared by service and SDK, so it uses the standard library only."""

import os
from pathlib import Path
from typing import Any

from orchestrator.errors import ConfigError

ENV_PREFIX = "ORCHESTRATOR_"

# In the state folder. The server holds an flock on LOCK_FILE for as long as it runs, and writes
# ADDRESS_FILE ({"url", "pid"}) once it listens. After a crash that file is stale and the lock is free.
LOCK_FILE = "server.lock"
ADDRESS_FILE = "server.json"
API_KEY_FILE = "api-key"


def _user_dir(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "sandbox-orchestrator"


def default_state_dir() -> Path:
    return _user_dir("XDG_STATE_HOME", ".local/state")


def read_config(state_dir: Path | str | None = None) -> dict[str, Any]:
    """The keys of $ORCHESTRATOR_CONFIG, else of config.toml in the state folder or the user's config."""
    if named := os.environ.get(ENV_PREFIX + "CONFIG"):
        path = Path(named)
    else:
        state_dir = state_dir or os.environ.get(ENV_PREFIX + "STATE_DIR") or default_state_dir()
        files = (
            Path(d).expanduser() / "config.toml" for d in (state_dir, _user_dir("XDG_CONFIG_HOME", ".config"))
        )
        if (found := next(filter(Path.exists, files), None)) is None:
            return {}
        path = found
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None
