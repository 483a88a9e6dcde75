"""When a journal writes a snapshot instead of one more delta."""

FEWEST_DELTAS, MOST_DELTAS = 16, 512  # after one snapshot, unless they are large
ENTRY_COST = 4096  # what a file costs to keep and to read back, in bytes


class Chain:
    """A snapshot and the deltas since. They may weigh as much as it does, so a journal is at most twice its state."""

    def __init__(self, snapshot_bytes: int, rough_size: int) -> None:
        self._allowance = max(snapshot_bytes, FEWEST_DELTAS * ENTRY_COST)
        self._rough_size, self._count = rough_size, 0

    def admit(self, delta_bytes: int, rough_size: int) -> bool:
        """Count a delta in. False if a snapshot should take its place, as when the state has shrunk to a fraction."""
        self._allowance -= max(delta_bytes, ENTRY_COST)
        self._count += 1
        has_shrunk = 4 * rough_size + ENTRY_COST < self._rough_size
        return self._allowance >= 0 and self._count <= MOST_DELTAS and not has_shrunk
