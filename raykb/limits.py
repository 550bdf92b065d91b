"""The largest input that raykb takes."""

from raykb.errors import RaykbError, UnusableError

FILE_BYTES = 200_000_000
PIXELS = 250_000_000
REQUEST_BYTES = 200_000_000
REQUEST_QUERIES = 256
K = 1000
LABEL_LENGTH = 1000  # Of one that is typed.
PAGE = 1000
PATCH_IMAGE_SIDE, PATCH_SIDE, PATCH_ENTRIES = 1024, 32, 100_000
# An add fails when it rejects more than both of these.
REJECTED_FILES, REJECTED_SHARE = 100, 0.05


def check_file_size(size: int) -> None:
    if size > FILE_BYTES:
        raise UnusableError(f"{size:,} bytes is over the limit of {FILE_BYTES // 10**6} MB a file")


def check_k(k: int) -> None:
    if not 1 <= k <= K:
        raise RaykbError(f"k must be from 1 to the limit of {K}, not {k}.")


def check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value <= 0:
            raise RaykbError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
