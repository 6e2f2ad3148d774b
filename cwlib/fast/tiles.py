"""How much of a batch to work on at once."""

from collections.abc import Iterator

# Entries in a temporary: within a CPU's cache, and enough to keep a GPU or a Triton kernel busy.
ENTRIES = {"cpu": 2**21, "cuda": 2**25, "kernel": 2**27}


def images(batch: int, entries: int, kind: str) -> Iterator[slice]:
    """Slices of a batch that fill one tile of this ``kind``, at ``entries`` for each item."""
    count = max(1, ENTRIES[kind] // entries)
    return (slice(start, start + count) for start in range(0, batch, count))
