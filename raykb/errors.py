"""The errors that a user can act on. Each message names the cause and the way out."""

import errno
import os

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A full disk or quota, or a limit on size.


class RaykbError(Exception):
    """A mistake in a command, its input or its surroundings."""


class UnusableError(RaykbError):
    """One image or vector can't be used. The rest of the job goes on."""


class NotFoundError(RaykbError):
    """The bank has no such sample, class, version or tag."""


class StorageError(RaykbError):
    """A file or object store failed, and kept failing."""


class DamagedError(StorageError):
    """A file of a bank is missing, cut short or overwritten."""


class UnavailableError(RaykbError):
    """The server can't answer now, but the same request may succeed later."""


class LostWorkError(RaykbError):
    """A node was lost with results that Ray could not make again."""


class MissingOriginalsError(RaykbError):
    """A reindex can't switch. `missing` has the id, uri and reason of each sample in the way."""

    def __init__(self, message: str, missing: list[dict[str, str]]) -> None:
        super().__init__(message)
        self.missing = missing


class OutdatedError(Exception):
    """The bank changed in a way that makes the work in hand useless. No user sees this one."""


def no_room(place: str, error: OSError) -> StorageError:
    cause = os.strerror(error.errno or errno.ENOSPC)
    return StorageError(f"Can't write {place}: {cause}. Make room there, and try again.")
