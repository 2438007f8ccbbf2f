"""The nested tables of the settings file."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, SecretStr

from reprieve_policies.quantities import Size, Words


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class WebSettings(Section):
    allow_hosts: Words = ()
    max_size: Size = 5 * 2**20


class RunnerSettings(Section):
    max_calls: PositiveInt = 10_000
    max_memory: Size = 512 * 2**20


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
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool = True
    env: Words = ()
    homes: Path | None = None


class ToolSettings(Section):
    """The part of the settings that runner processes see. It holds no secret."""

    output_chars: int
    web: WebSettings
