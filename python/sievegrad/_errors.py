"""Exceptions that Python has no exact class for."""

import numpy as np


class OutOfRangeError(IndexError, ValueError):
    """An index or axis is out of range. NumPy calls that an IndexError, and SciPy a ValueError."""


class LinAlgError(np.linalg.LinAlgError):
    """A singular matrix, an iteration that does not converge, or a matrix outside a domain."""
