"""The largest input that raykb takes, and the checks that options of any command share."""

from raykb.errors import RaykbError, UnusableError

FILE_BYTES = 200_000_000
PIXELS = 250_000_000
K = 1000
LABEL_LENGTH = 1000  # Of one that is typed.
DESCRIPTION_CHARACTERS = 300
PAGE = 1000
PATCH_IMAGE_SIDE, PATCH_SIDE, PATCH_ENTRIES = 1024, 32, 100_000
# An add fails when it rejects more than both of these.
REJECTED_FILES, REJECTED_SHARE = 100, 0.05

# Of one HTTP request. What all of them may hold together is in serving/load.py.
FORM_BYTES, QUERY_JSON_BYTES, EDIT_JSON_BYTES = 200_000_000, 32_000_000, 1_000_000
JSON_VALUES, JSON_MARKS = 1_500_000, 100_000  # The marks open a list or object, or quote a text.
REQUEST_IMAGES, REQUEST_VECTORS, REQUEST_NEIGHBORS = 256, 4096, 256_000
META_LENGTH = 4000
STALL_SECONDS, BODY_SECONDS, WORK_SECONDS = 20, 300, 600
# Of one image that is sent to a server. The seconds are processor time.
DECODE_PIXELS, DECODE_BYTES, DECODE_SECONDS = 65_000_000, 1_000_000_000, 20


def check_file_size(size: int) -> None:
    if size > FILE_BYTES:
        raise UnusableError(f"{size:,} bytes is over the limit of {FILE_BYTES // 10**6} MB a file")


def check_k(k: int) -> None:
    if not 1 <= k <= K:
        raise RaykbError(f"k must be from 1 to the limit of {K}, not {k}.")


def refuse_given(reason: str, **options: object) -> None:
    """For options that would have no effect. `reason` follows the option's name."""
    for name, value in options.items():
        if value is not None:
            raise RaykbError(f"--{name.replace('_', '-')} {reason}")


def refuse_empty(**options: object) -> None:
    """An empty value, as from a shell variable that is not set, would pass for none."""
    empty = {name: value for name, value in options.items() if value == ""}
    refuse_given("is empty. Give it a value, or drop it.", **empty)


def check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value <= 0:
            raise RaykbError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
