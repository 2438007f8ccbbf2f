"""The nested tables of the settings file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, SecretStr, ValidationError, field_validator

from reprieve_policies.quantities import AnyCase, Size, Words


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class WebSettings(Section):
    allow_hosts: Words = ()
    max_size: Size = 5 * 2**20


class RunnerSettings(Section):
    max_calls: PositiveInt = 10_000
    max_memory: Size = 512 * 2**20


class ResourceSettings(Section):
    memory: Size | None = None
    processes: PositiveInt | None = None

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, size: int | None) -> int | None:
        if size and size < 16 * 2**20:
            raise ValueError(f'{size:,} bytes is too little to run anything: give 16 MB or more, as in "4GB"')
        return size


class FlowerSettings(Section):
    address: str = "127.0.0.1"
    port: int = Field(default=5555, ge=1, le=65535)
    user: str = "reprieve"
    password: SecretStr | None = None
    url_prefix: str = Field(default="", pattern=r"^/?([\w-]+/?)*$")
    show_commands: bool = False

    def path(self, page: str) -> str:
        return f"/{self.url_prefix.strip('/')}".rstrip("/") + page


class SandboxSettings(Section):
    enabled: bool = False
    """Unless it is given, `Settings` makes it true when there are tenants."""
    isolation: Annotated[Literal["auto", "namespaces", "landlock"], AnyCase] = "auto"
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool | Literal["public"] = "public"
    allow_hosts: Words = ()
    env: Words = ()
    homes: Path | None = None

    @field_validator("network", mode="wrap")
    @classmethod
    def _check_network(cls, given: object, check: Callable[[object], object]) -> object:
        try:
            return check(given.strip().lower() if isinstance(given, str) else given)
        except ValidationError:
            raise ValueError(
                'use "public", true for all that the worker reaches, or false for none'
            ) from None


class ToolSettings(Section):
    """The part of the settings that runner processes see. It holds no secret."""

    output_chars: int
    web: WebSettings
