"""The [workspaces] table."""

import os
import re
from pathlib import Path

from platformdirs import user_state_path
from pydantic import field_validator

from reprieve_policies.limits.rules import StoreRule
from reprieve_policies.quantities import Duration, Size
from reprieve_scheduler.settings.sections import Section
from reprieve_scheduler.settings.sources import dotenv_variables
from reprieve_scheduler.settings.stack_directory import stacks_folder

S3 = "s3://"


class WorkspaceSettings(Section):
    folder: Path | None = None
    store: str | None = None
    """An S3 URL, or an absolute path."""
    max_size: Size = StoreRule().max_size
    keep: Duration = StoreRule().keep

    @field_validator("store", mode="before")
    @classmethod
    def _check_store(cls, given: object) -> object:
        if not isinstance(given, str | Path):
            return given
        text = str(given).strip()
        if bucket := re.fullmatch(r"(?i:s3)://([\w.-]+(/[\w.=-]+)*)/*", text, re.ASCII):
            return S3 + bucket[1]
        text = re.sub(r"^file://(?=/)", "", text)
        if not text or re.match(r"\w+:/", text):  # It is not quoted, since it may hold a login.
            raise ValueError(
                'give a folder, or a bucket as in "s3://bucket/reprieve". Its login and server are the '
                "variables AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            )
        return str(Path(text).expanduser().resolve())

    def work_folder(self) -> Path:
        """Where this host keeps owned workspaces."""
        return (self.folder or user_state_path("reprieve") / "work").expanduser().resolve()

    def store_folder(self) -> Path | None:
        """None for a bucket."""
        if not self.store:
            return (stacks_folder() / "store").resolve()
        return None if self.store.startswith(S3) else Path(self.store)

    def rule(self) -> StoreRule:
        folder = self.store_folder()
        return StoreRule(
            location=self.store,
            default_folder=None if self.store else str(folder),
            endpoint=None if folder else s3_options().get("endpoint"),
            max_size=self.max_size,
            keep=self.keep,
        )


def s3_options() -> dict[str, str]:
    """By obstore's names. It reads the environment itself, but not .env, which commands do not inherit."""
    variables = dotenv_variables() | dict(os.environ)
    names = {
        "access_key_id": ["AWS_ACCESS_KEY_ID"],
        "secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
        "session_token": ["AWS_SESSION_TOKEN"],
        "region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
        "endpoint": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
    }
    return {
        option: value.strip()
        for option, choices in names.items()
        if (value := next(filter(None, map(variables.get, choices)), None))
    }
