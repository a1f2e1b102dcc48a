"""The service's settings: arguments first, then ORCHESTRATOR_* variables, then config.toml."""

from pathlib import Path
from typing import Any, Literal

from pydantic import (
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from orchestrator import locations
from orchestrator.errors import ConfigError

DEFAULT_IMAGE = "python:3.13-bookworm"


class Settings(BaseSettings):
    """docs/configuration.md describes each."""

    model_config = SettingsConfigDict(env_prefix=locations.ENV_PREFIX, env_ignore_empty=True)

    url: str | None = None
    api_key: SecretStr | None = None
    state_dir: Path = Field(default_factory=locations.default_state_dir)
    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    root_path: str = ""
    preview_url: str | None = Field(None, pattern=r"^https?://\*(\.[a-z0-9-]+)+(:\d+)?/?$")
    exit_when_idle: PositiveFloat | None = None
    log_format: Literal["text", "json"] = "text"
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://\S+$")

    database_url: SecretStr | None = None
    advertise_url: str | None = None
    lease_seconds: PositiveFloat = 6
    master_key: SecretStr | None = None
    master_key_file: Path | None = None

    backend: Literal["docker", "kubernetes", "local"] | None = None
    image: str | None = None
    executor_image: str | None = None
    mountable: list[Path] = []
    engine_timeout: PositiveFloat = 60
    sweep_interval: PositiveFloat = 30
    disk_check_interval: PositiveFloat = 10

    kubernetes_namespace: str | None = None
    kubernetes_config: Path | None = None
    kubernetes_context: str | None = None
    kubernetes_labels: dict[str, str] = {}
    kubernetes_canary: str | None = None
    kubernetes_allow_unenforced_network_policy: bool = False

    max_conversations: PositiveInt = 2000
    max_running_actions: PositiveInt = 1000
    max_queued_actions: PositiveInt = 1000
    max_turns: PositiveInt = 100
    max_request_size: ByteSize = ByteSize(32 << 20)
    max_snapshots: PositiveInt = 100
    max_snapshot_size: ByteSize = ByteSize(4 << 30)

    @field_validator("state_dir", "master_key_file", "kubernetes_config")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        saved = locations.read_config(init_settings().get("state_dir"))
        return init_settings, env_settings, InitSettingsSource(settings_cls, saved)


def load_settings(**arguments: Any) -> Settings:
    """Arguments that are None count as not given."""
    try:
        return Settings(**{name: value for name, value in arguments.items() if value is not None})
    except ValidationError as error:
        wording = {"extra_forbidden": "no such setting"}
        problems = "; ".join(
            f"{'.'.join(map(str, e['loc']))}: {wording.get(e['type'], e['msg'])}" for e in error.errors()
        )
        raise ConfigError(f"Bad setting in config.toml or an ORCHESTRATOR_ variable. {problems}") from None
    except SettingsError as error:
        raise ConfigError(f"{error}. In a variable, write a list as JSON.") from None
