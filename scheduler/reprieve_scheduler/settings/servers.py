"""Settings of the MCP servers and language servers that workers talk to."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    SecretStr,
    StringConstraints,
    model_validator,
)

from reprieve_policies.quantities import AnyCase, Duration, Separated, Words
from reprieve_scheduler.settings.sections import Section

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Command = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given)
]
Extension = Annotated[str, BeforeValidator(lambda given: "." + str(given).lstrip("*.").lower())]


def _check_origin(origin: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:(\d+|\*))?", origin.lower()):
        raise ValueError("write an origin as https://app.example.com, with no path, and :* for any port")
    return origin.lower()


Origin = Annotated[str, AfterValidator(_check_origin)]


class McpServer(Section):
    command: Command = ()
    env: dict[str, SecretStr] = Field(default={})
    cwd: str | None = None
    url: SecretStr | None = None
    headers: dict[str, SecretStr] = Field(default={})
    sse: bool = False
    preset: Annotated[Literal["playwright"] | None, AnyCase] = None
    category: str | None = None
    only: Words = ("*",)
    rename: dict[str, Name] = Field(default={})
    stateful: bool = False
    max_runs: PositiveInt = 64
    startup: Duration = 60

    @model_validator(mode="after")
    def _check_one_way_in(self) -> Self:
        if bool(self.command or self.preset) == bool(self.url):
            raise ValueError("give the server either a command or a url")
        if self.url and (self.env or self.cwd):
            raise ValueError("env and cwd are for a command: with a url, use headers")
        if not self.url and (self.headers or self.sse):
            raise ValueError("headers and sse are for a url: with a command, use env")
        return self


class LanguageServer(Section):
    command: Command = Field(min_length=1)
    extensions: Annotated[tuple[Extension, ...], Separated] = Field(min_length=1)
    options: dict[str, Any] = Field(default={})
    settings: dict[str, Any] = Field(default={})
    ready_within: Duration = 30
    keep_warm: Duration = 600
