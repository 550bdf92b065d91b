"""A bank's address as Lance needs it. Lance reads s3:// as a URL, where raykb reads a plain key."""

import re
from urllib.parse import quote, unquote, urlsplit

from raykb.errors import RaykbError
from raykb.io import storage

# In the schema of every bank whose files are all at the address that it was made with.
EXACT_KEY = b"raykb.exact_address"

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_UNFIT_KEY = re.compile(r"\\|//|/\.\.?(/|$)")


def for_lance(address: str) -> str:
    """Refuses an address that Lance can't keep a dataset at."""
    if _CONTROL_CHARACTER.search(address):
        raise RaykbError(f"A bank can't be at {address!r}. Leave out the tab or control character.")
    if not storage.is_s3(address):
        return address
    path = address.removeprefix("s3://")
    if _UNFIT_KEY.search(path):
        raise RaykbError(f"A bank can't be at {address}. Choose a key without \\, //, /./ or /../")
    return "s3://" + quote(path)


def read_as_url(address: str) -> str | None:
    """Where raykb 0.1 kept the Lance files of a bank of that name, if that is another place.

    It gave Lance the address unquoted, so the key ended at # or ?, and %20 became a space.
    """
    if not storage.is_s3(address):
        return None
    url = urlsplit(address.rstrip(" "))
    path = (url.netloc + unquote(url.path)).rstrip("/")
    is_possible = not _CONTROL_CHARACTER.search(path) and not _UNFIT_KEY.search(path)
    return f"s3://{path}" if is_possible and f"s3://{path}" != address else None
