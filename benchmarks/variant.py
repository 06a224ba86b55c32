"""What a contender offers for a case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Variant:
    """One way to do the job. A contender is credited with its fastest."""

    name: str
    # The timed call.
    call: Callable[..., Any]
    # Turns what `call` returned into dense or SciPy arrays to check. An epoch gives its loss.
    results: Callable[[Any], list[Any]]
    # Waits for the device.
    wait: Callable[[], object] = lambda: None
    # Bytes of cached plans, where the contender tells.
    plan_bytes: Callable[[], int] | None = None
    # Makes new arguments for each call, outside the timer, so that nothing is cached.
    prepare: Callable[[], tuple[Any, ...]] | None = None

    def run(self) -> Any:
        return self.call(*(self.prepare() if self.prepare else ()))
