"""Turns files and downloads into text in child processes: a small file can cost a parser any time and memory.

Only `pool` runs in the parent. The other modules do not import the runtime, so that a child starts quickly.
"""


class ConversionError(Exception):
    """Its text is a clause for the model. A `passing` error may be gone at the next attempt."""

    def __init__(self, reason: str, *, passing: bool = False) -> None:
        super().__init__(reason)
        self.passing = passing
