"""Turning the recording of operations off."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._core import set_grad_enabled


@contextmanager
def no_grad() -> Iterator[None]:
    """Within this block, or this decorated function, the calling thread records no operations."""
    was_enabled = set_grad_enabled(False)
    try:
        yield
    finally:
        set_grad_enabled(was_enabled)
