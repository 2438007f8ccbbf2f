"""What a run may spend, and what it has left."""

from dataclasses import dataclass

from reprieve_policies.quantities import parse_duration


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A run's limits, each optional. Durations are seconds or text such as "5m".

    Raises ValueError for one that is malformed or out of range.
    """

    wall: float | str | None = None
    """How long the run may last. Then its calls and jobs end, and the next step raises Expired."""
    steps: int | None = None
    """How many steps it may begin. The next raises Expired."""
    tokens: int | None = None
    """How many it may `spend`. Then calls are refused, and the next step raises Expired."""
    step: float | str | None = None
    """Each step's deadline. Then its calls are promoted and new ones are refused, until the next step."""
    calls_per_step: int | None = None
    """How many calls a step may make. Further ones are refused."""
    reserve: float = 0.1
    """The share of `wall` and `tokens` that is held back for landing. Tools never spend it."""

    def __post_init__(self) -> None:
        for name in ("wall", "step"):
            if (duration := getattr(self, name)) is not None:
                try:
                    object.__setattr__(self, name, parse_duration(duration))
                except ValueError as error:
                    raise ValueError(f"Budget {name}: {error}") from None
        for name in ("steps", "tokens", "calls_per_step"):
            count = getattr(self, name)
            if count is not None and (type(count) is not int or not 1 <= count <= 10**13):
                raise ValueError(f"Budget {name}: {count!r} is not a whole number from 1 to 10^13")
        if not isinstance(self.reserve, int | float) or not 0 <= self.reserve < 1:
            raise ValueError(
                f"Budget reserve: {self.reserve!r} is not a share from 0 to below 1, such as 0.1"
            )


@dataclass(frozen=True, slots=True)
class Remaining:
    """What is left to work with, the reserve aside. None means unlimited."""

    seconds: float | None = None
    """Until the run's work must stop, or for a step, until its deadline if that is sooner."""
    steps: int | None = None
    """How many more steps may begin."""
    tokens: int | None = None
    """How many more tokens may be spent."""
