"""What one model call may use, and what came of it."""

import secrets
from dataclasses import dataclass
from typing import Generic, TypeVar

from reprieve_scheduler.results.landing import Landing

T = TypeVar("T")

LANDING_INSTRUCTION = (
    "Your run is over. Give your final answer now, without tools, and say that it is partial."
)

# Providers reject a cap above the model's own maximum, which few frameworks know. Every model takes this.
_CAP_ANY_MODEL_TAKES = 4096
_SMALLEST_CAP = 16  # OpenAI's minimum.


@dataclass
class Allowance:
    seconds: float | None
    tokens: int | None
    landing: Landing | None = None
    """Set for the last call, which offers only `landing_tools`."""
    landing_tools: tuple[str, ...] = ()
    imposed_cap: int | None = None

    def timeout(self, own: float | None) -> float | None:
        return least(own, self.seconds)

    def output_cap(self, own: int | None) -> int | None:
        """The user's cap, or the remainder if that is tighter."""
        if self.tokens is not None and (cap := max(self.tokens, _SMALLEST_CAP)) < (
            own or _CAP_ANY_MODEL_TAKES
        ):
            self.imposed_cap = cap
        return self.imposed_cap or own


@dataclass(frozen=True, kw_only=True)
class Answer(Generic[T]):
    response: T
    """In the framework's own type."""
    text: str
    is_final: bool
    """It asks for no more work."""
    input_tokens: int
    output_tokens: int


def least(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


def new_tool_call_id() -> str:
    """Nine letters and digits: Mistral takes no other form, and the other providers take this one."""
    return f"j{secrets.token_hex(4)}"
