"""Exceptions that Python has no exact class for."""


class OutOfRangeError(IndexError, ValueError):
    """An index or axis is out of range. NumPy calls that an IndexError, and SciPy a ValueError."""
