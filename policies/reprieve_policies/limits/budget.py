"""What a run may spend, and what it has left."""

from dataclasses import dataclass

from reprieve_policies.quantities import parse_duration


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A run's limits, each optional. Durations are seconds or text such as "5m".

    `step` is each step's deadline. `reserve` is the share of `wall` and `tokens` held back for landing.
    """

    wall: float | str | None = None
    steps: int | None = None
    tokens: int | None = None
    step: float | str | None = None
    calls_per_step: int | None = None
    reserve: float = 0.1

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
    steps: int | None = None
    tokens: int | None = None
