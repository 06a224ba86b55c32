"""What a contender offers for a case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .inputs import Array


@dataclass(frozen=True)
class Variant:
    """One way to do the job. A contender is credited with its fastest."""

    name: str
    # The timed call.
    call: Callable[[], Any]
    # Turns what `call` returned into arrays to check. For an epoch, that is the loss.
    results: Callable[[Any], list[Array]]
    # Waits for the device.
    wait: Callable[[], object] = lambda: None
    # Bytes of cached plans, where the contender tells.
    plan_bytes: Callable[[], int] | None = None
