"""What a file may cost before it is refused, and the ways in which it is refused."""

DEEPEST_NESTING = 1_000
MOST_OBJECTS = 2_000_000
MOST_INSTRUCTIONS = 20_000_000
LONGEST_HEADER = 100_000_000  # safetensors' own limit
MOST_DIMENSIONS = 32
DEEPEST_FOLDER = 12
MOST_FOLDER_ENTRIES = 100_000


class Refused(Exception):
    """The file is damaged or passes a limit. The message leaves out the file's name."""


class Foreign(Refused):
    """The file was never a checkpoint."""


class Allowance:
    """A quantity that grows with the size of the file, so that a small file cannot cause much work."""

    def __init__(self, base: int, per_byte: int, complaint: str, ceiling: int = 2**63) -> None:
        self._granted = base
        self._per_byte = per_byte
        self._complaint = complaint
        self._ceiling = ceiling
        self._spent = 0

    @property
    def left(self) -> int:
        return min(self._granted, self._ceiling) - self._spent

    def grant(self, size: int) -> None:
        self._granted += self._per_byte * size

    def spend(self, amount: int) -> None:
        self._spent += amount
        if self.left < 0:
            raise Refused(self._complaint)
