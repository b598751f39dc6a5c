"""Size limits that reject a small input which would expand to a huge allocation, before any memory is allocated."""

from hdsr_core.errors import DataError

MAX_UNCHECKED_BYTES = 256 * 2**20  # Any input may expand to this size.
MAX_EXPANSION_RATIO = 200  # Above that size, the limit on the ratio of expanded to stored bytes.
MAX_GRID_STEPS = 10**9  # The limit on the sampling intervals between the first and last sample of a trial.


def check_expansion_ratio(expanded_bytes: float, stored_bytes: float, description: str, fix: str | None = None) -> None:
    """Raise `DataError` if `expanded_bytes` exceeds both `MAX_UNCHECKED_BYTES` and the maximum expansion ratio.

    Args:
        expanded_bytes: The memory that the input would occupy.
        stored_bytes: The size of its source.
        description: The subject of the error message, such as "The table".
        fix: Replaces the default advice to save the file without compression.
    """
    if expanded_bytes > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION_RATIO * stored_bytes):
        raise DataError(
            f"{description} would take {expanded_bytes / 2**30:,.1f} GiB, from {stored_bytes:,.0f} bytes of data. "
            f"The limit is {MAX_UNCHECKED_BYTES // 2**20} MiB or {MAX_EXPANSION_RATIO} times the data, "
            "whichever is larger.",
            fix=fix or "if the file is valid, save it again without compression.",
        )
