"""Settings: arguments, then REPRIEVE_* variables, .env and reprieve.toml."""

import json
import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from reprieve_policies.limits.resources import RESOURCES, Resource
from reprieve_policies.limits.rules import Rules, SharedRules
from reprieve_policies.limits.tenants import TenantRule
from reprieve_policies.quantities import Duration, Size, SizeOrZero, Words
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings import sources
from reprieve_scheduler.settings.address import Address
from reprieve_scheduler.settings.otel import otel_is_configured
from reprieve_scheduler.settings.sections import (
    FlowerSettings,
    ResourceSettings,
    RunnerSettings,
    SandboxSettings,
    WebSettings,
)
from reprieve_scheduler.settings.servers import LanguageServer, McpServer, Name, Origin
from reprieve_scheduler.settings.stack_directory import find_socket, stacks_folder, url_of
from reprieve_scheduler.settings.tenants import TenantName, TenantSettings, Tokens
from reprieve_scheduler.settings.webhooks import WebhookSettings
from reprieve_scheduler.settings.workspaces import WorkspaceSettings


class Settings(BaseSettings, SharedRules):
    """Raises SettingsError, naming the key and the fix."""

    model_config = SettingsConfigDict(
        env_prefix=sources.PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        hide_input_in_errors=True,
    )

    traces: bool = Field(default_factory=otel_is_configured)
    url: str | None = None  # Only a client uses these two, and it checks them.
    token: SecretStr | None = None
    redis_url: SecretStr | None = None
    redis_password: SecretStr | None = None
    redis_sentinel_user: str | None = None
    redis_sentinel_password: SecretStr | None = None
    redis_timeout: Duration = 5
    tool_modules: Words = ()
    workspace_roots: tuple[Path, ...] = Field(default=(Path(),), min_length=1)
    shared_folders: tuple[Path, ...] = ()
    workspaces: WorkspaceSettings = WorkspaceSettings()
    slots: PositiveInt = 8
    background_places: int = Field(default=256, ge=0)
    grace: Duration = 2
    drain: Duration = 3600
    lease: Duration = Field(default=4, ge=1)
    lost_after: Duration = 60
    output_chars: int = Field(default=16_000, ge=200, le=1_000_000)
    output_kept: int = Field(default=1_000_000, le=16_000_000)
    output_logged: SizeOrZero = 256 * 2**20
    output_logged_total: Size = 4 * 2**30
    output_folder: Path | None = None
    max_result_size: Size = 8 * 2**20
    resources: ResourceSettings = ResourceSettings()
    runners: RunnerSettings = RunnerSettings()
    web: WebSettings = WebSettings()
    sandbox: SandboxSettings = SandboxSettings()
    flower: FlowerSettings = FlowerSettings()
    mcp: dict[Name, McpServer] = {}
    mcp_file: Path | None = None
    lsp: dict[Name, LanguageServer] = {}
    mcp_tokens: SecretStr | None = None  # Separated by commas.
    mcp_origins: tuple[Origin, ...] | None = None
    api_tokens: Tokens = ()
    webhook: WebhookSettings | None = None
    tenant: TenantName | None = None
    tenants: dict[TenantName, TenantSettings] = {}

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError(sources.explain(type(self), error)) from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, *sources.from_surroundings(settings_cls)

    @field_validator("redis_url")
    @classmethod
    def _check_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            Address.parse(url.get_secret_value())
        return url

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if self.output_kept < self.output_chars:
            raise ValueError("output_kept is below output_chars: raise the first or lower the second")
        return self

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        owners = dict.fromkeys((*self.api_tokens, *self.tokens_for_mcp()), "api_tokens or mcp_tokens")
        for name, tenant in self.tenants.items():
            if "-" in name and (twin := name.replace("-", "_")) in self.tenants:
                # No variable can name the first, and its tokens must not make a tenant without limits.
                raise ValueError(f"tenants {name} and {twin} are too alike: write {twin} for both")
            mine = f"tenants.{name}.tokens"
            for token in tenant.tokens:
                if (owner := owners.setdefault(token, mine)) != mine:
                    raise ValueError(f"{mine} and {owner} share a token: give each its own")
        return self

    @model_validator(mode="after")
    def _sandbox_tenants(self) -> Self:
        if self.tenants and "enabled" not in self.sandbox.model_fields_set:
            self.sandbox = self.sandbox.model_copy(update={"enabled": True})
            # It still counts as not given: a server that has only tenants' tokens asks nothing of workers.
            self.sandbox.model_fields_set.discard("enabled")
        return self

    def sandbox_error(self, problem: str) -> SettingsError:
        """For a sandbox that cannot start. The operator may have added tenants, and never heard of it."""
        if self.tenants:
            problem += (
                ". Tenants turn the sandbox on, to keep their commands from each other's files. If they "
                "trust each other, add `enabled = false` under [sandbox], or REPRIEVE_SANDBOX__ENABLED=false"
            )
        return SettingsError(problem)

    def roots_of(self, tenant: str) -> list[Path]:
        """With their links followed."""
        roots = self.tenants[tenant].workspace_roots or [self.workspace_roots[0] / tenant]
        return [root.expanduser().resolve() for root in roots]

    def resources_of(self, tenant: str | None) -> dict[Resource, int]:
        """The limits that its runs have. Each of a tenant's own outranks the general one."""
        own = self.tenants[tenant].resources if tenant in self.tenants else self.resources
        limits = {name: getattr(own, name) or getattr(self.resources, name) for name in RESOURCES}
        return {name: limit for name, limit in limits.items() if limit}

    def own_files(self) -> list[Path]:
        """Those that a worker here takes settings from, or would if they existed. Links are followed."""
        files = [".env", "reprieve.toml", self.mcp_file, (self.address().tls or {}).get("ssl_keyfile")]
        return [Path(os.path.realpath(Path(file).expanduser())) for file in files if file]

    def logs_folder(self) -> Path:
        return (self.output_folder or stacks_folder() / "logs").expanduser().resolve()

    def default_roots(self) -> dict[str, Path]:
        """Those of the tenants that name none."""
        unnamed = [name for name, tenant in self.tenants.items() if not tenant.workspace_roots]
        return {name: self.roots_of(name)[0] for name in unnamed}

    def tokens_for_mcp(self) -> list[SecretStr]:
        for_mcp = self.mcp_tokens.get_secret_value() if self.mcp_tokens else ""
        return list(map(SecretStr, for_mcp.replace(",", " ").split()))

    def webhooks(self) -> dict[str, WebhookSettings]:
        """By tenant, with the top-level one under ""."""
        given = {"": self.webhook} | {name: tenant.webhook for name, tenant in self.tenants.items()}
        return {name: webhook for name, webhook in given.items() if webhook}

    def tokens(self) -> list[str]:
        """Every bearer token and webhook secret, for whoever must keep them from tools."""
        of_tenants = [token for tenant in self.tenants.values() for token in tenant.tokens]
        signing = [secret for webhook in self.webhooks().values() for secret in webhook.secret]
        every = (self.token, *self.api_tokens, *self.tokens_for_mcp(), *of_tenants, *signing)
        return [token.get_secret_value() for token in every if token]

    def address(self) -> Address:
        if not self.redis_url:
            return Address.parse(url_of(find_socket()))
        password, sentinel_password = (
            each.get_secret_value() if each else None
            for each in (self.redis_password, self.redis_sentinel_password)
        )
        return Address.parse(
            self.redis_url.get_secret_value(),
            password,
            sentinel_password,
            self.redis_sentinel_user,
        )

    def rules(self) -> Rules:
        return Rules.model_construct(
            **{name: getattr(self, name) for name in SharedRules.model_fields},
            store=self.workspaces.rule(),
            tenant_rules={
                name: TenantRule(
                    workspace_roots=tuple(map(str, self.roots_of(name))),
                    tools=tenant.tools,
                    max_running=tenant.max_running,
                    priority=tenant.priority,
                )
                for name, tenant in sorted(self.tenants.items())
            },
        )

    def for_child(self) -> bytes:
        """Everything, secrets included, for a process of ours to read from its standard input."""

        def reveal(value: SecretStr | Path) -> str:
            return value.get_secret_value() if isinstance(value, SecretStr) else os.fspath(value)

        return json.dumps(self.model_dump(), default=reveal).encode()
