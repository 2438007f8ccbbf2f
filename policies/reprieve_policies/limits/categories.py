"""The category table: which tools share a queue, and the bounds of their limits."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from reprieve_policies.quantities import AnyCase, Duration, Words

OnSoft = Literal["promote", "kill"]


class Category(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tools: Words = ()
    soft: Duration = 120
    soft_floor: Duration = 2
    hard_floor: Duration = 1200
    hard_ceiling: Duration = 3600
    idle: Duration | None = None
    on_soft: Annotated[OnSoft, AnyCase] = "promote"
    outliers: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.hard_floor > self.hard_ceiling:
            raise ValueError(
                f"hard_floor ({self.hard_floor:g} s) is above hard_ceiling ({self.hard_ceiling:g} s): "
                "lower the first or raise the second"
            )
        if self.soft > self.hard_ceiling:
            raise ValueError(
                f"soft ({self.soft:g} s) is above hard_ceiling ({self.hard_ceiling:g} s), so no call could "
                "be promoted: lower the first or raise the second"
            )
        return self


_QUICK = {"soft": 60, "hard_floor": 120, "hard_ceiling": 300, "outliers": True}

# Later calls depend on edits and commits having landed, hence their higher soft floor.
BUILT_IN: dict[str, dict[str, Any]] = {
    "file": {**_QUICK, "tools": ("read_file", "multi_file_read", "list_directory")},
    "search": {**_QUICK, "tools": ("grep", "search_files", "glob", "code_search")},
    "edit": {
        **_QUICK,
        "tools": ("edit_file", "write_file", "multi_edit_file", "multi_file_write", "notebook_edit"),
        "soft": 30,
        "soft_floor": 10,
        "hard_floor": 60,
    },
    "lsp": {**_QUICK, "tools": ("lsp_*", "code_health")},
    "web": {**_QUICK, "tools": ("web_search", "web_fetch"), "soft": 120, "hard_floor": 240},
    "mcp": {"tools": ("mcp__*",)},
    "git": {"tools": ("git_*",), "soft": 60, "soft_floor": 10, "outliers": True},
    "browser": {"tools": ("browser", "screenshot", "mobile_device"), "soft": 180},
    "shell": {"tools": ("shell",)},
    "default": {},
}
