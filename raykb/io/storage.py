"""Files by address: an absolute local path or s3://bucket/key."""

import contextlib
import json
import os
import posixpath
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import fs

from raykb.errors import NO_ROOM, RaykbError, StorageError, no_room
from raykb.io import s3, s3_raw

T = TypeVar("T")
PathLike = str | os.PathLike[str]  # A local path or an s3:// address, as a user gives it.

RETRY_SECONDS = 60.0
# An S3 error with any of these in its message would only come again if it were retried.
_PERMANENT_ERRORS = re.compile(
    "ACCESS_DENIED|AccessDenied|403 Forbidden|INVALID_ACCESS_KEY|SIGNATURE_DOES|NO_SUCH_BUCKET"
    "|NoSuchBucket|not found|Not found|does not exist|Failed to get AWS credentials"
    r"|NoSuchKey|InvalidAccessKeyId|SignatureDoesNotMatch|\(40[34]\)|Unable to locate credentials"
)
# What macOS, Windows, Linux and network drives keep among a person's files.
_SYSTEM_NAMES = frozenset(
    "__macosx|network trash folder|temporary items|icon\r|$recycle.bin|system volume information"
    "|thumbs.db|ehthumbs.db|desktop.ini|lost+found|__pycache__|@eadir|#recycle|#snapshot|@tmp"
    "|@sharebin|@recycle|@recently-snapshot|@transcode|~snapshot".split("|")
)


class Entry(NamedTuple):
    """A file or folder that exists."""

    address: str
    is_folder: bool
    size: int = 0
    stamp: str = ""  # The size and the modification time, which change when a file is rewritten.
    is_dangling: bool = False  # A link that leads nowhere.

    @property
    def name(self) -> str:
        return os.path.basename(self.address)


def is_s3(address: str) -> bool:
    return address.startswith("s3://")


def bucket(address: str) -> str:
    return address.split("/")[2]


def suffix(address: str) -> str:
    return os.path.splitext(address)[1].lower()


def resolve(given: PathLike, folder: str = "") -> str:
    """Turns a path or s3:// link into its canonical address. Relative paths start at `folder`."""
    address = os.fspath(given).removeprefix("file://")
    if not address:
        raise RaykbError("A path is empty. Name a file, a folder or s3://bucket/key.")
    if is_s3(address):
        if re.search("[@:]", bucket(address)):
            raise RaykbError("Keep credentials out of s3:// addresses: use the AWS variables.")
        return address.rstrip("/")
    if scheme := re.match(r"([a-zA-Z][\w+.-]+)://", address):
        raise RaykbError(
            f"raykb opens local paths and s3://, not {scheme[1]}:// links. "
            "Download the files first, for example with img2dataset, and name the copies."
        )
    if is_s3(folder) and not os.path.isabs(address):
        # The folder's own key stays as it is, since a//b and a/b are different keys.
        inside = posixpath.normpath(address).split("/")
        for _ in range(inside.count("..")):
            folder = posixpath.dirname(folder)
        return "/".join([folder, *(name for name in inside if name not in (".", ".."))])
    return os.path.abspath(os.path.join(folder, os.path.expanduser(address)))


def resolve_optional(given: PathLike | None) -> str | None:
    """As `resolve`, for an option that may have been left out. An empty one is still a mistake."""
    return None if given is None else resolve(given)


def local_folder(given: PathLike, option: str) -> Path:
    """Resolves the value of an option that can't take an S3 address."""
    address = resolve(given)
    if is_s3(address):
        raise RaykbError(f"{option} takes a local folder, not {address}.")
    return Path(address).resolve()


def with_retries(address: str, action: Callable[[], T]) -> T:
    """Runs an action on `address`. On S3 it retries transient errors for up to a minute."""
    deadline, pause = time.monotonic() + RETRY_SECONDS, 0.1
    while True:
        try:
            return action()
        except OSError as error:
            is_transient = is_s3(address) and not _PERMANENT_ERRORS.search(str(error))
            if not is_transient or time.monotonic() > deadline:
                raise StorageError(f"Can't use {address}: {describe(error)}") from None
        time.sleep(pause)
        pause = min(2 * pause, 2.0)


def describe(error: Exception) -> str:
    """An I/O error in one line, without credentials or Lance's source positions."""
    message = s3.without_credentials(str(error))
    return " ".join(re.sub(r",? (location: )?/\S+\.rs:\d+:\d+", "", message).split())


def _filesystem_and_path(address: str) -> tuple[fs.FileSystem, str]:
    if is_s3(address):
        return s3.filesystem(bucket(address)), address.removeprefix("s3://")
    return fs.LocalFileSystem(), address


def _s3_entry(info: fs.FileInfo) -> Entry:
    address = "s3://" + info.path
    if info.type == fs.FileType.Directory:
        return Entry(address, is_folder=True)
    # Listings may give milliseconds where HEAD gives whole seconds.
    stamp = f"{info.size}-{info.mtime_ns // 10**9}"
    return Entry(address, is_folder=False, size=info.size, stamp=stamp)


def _local_entry(path: str) -> Entry | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return Entry(path, is_folder=True)
    if not stat.S_ISREG(status.st_mode):
        return None
    stamp = f"{status.st_size}-{status.st_mtime_ns}"
    return Entry(path, is_folder=False, size=status.st_size, stamp=stamp)


def _local_child(path: str) -> Entry | None:
    if os.path.islink(path) and not os.path.exists(path):
        return Entry(path, is_folder=False, is_dangling=True)
    return _local_entry(path)


def find(address: str) -> Entry | None:
    """Returns the file or folder at an address, or None if there is none."""

    def look() -> Entry | None:
        if not is_s3(address):
            return _local_entry(address)
        filesystem, path = _filesystem_and_path(address)
        info = s3_raw.find(path) if s3_raw.is_needed(path) else filesystem.get_file_info(path)
        return _s3_entry(info) if info and info.type != fs.FileType.NotFound else None

    return with_retries(address, look)


def children(folder: str) -> list[Entry]:
    """Lists a folder without hidden entries, sorted so that a walk meets addresses in order."""

    def look() -> list[Entry]:
        if not is_s3(folder):
            paths = (os.path.join(folder, name) for name in os.listdir(folder))
            return [entry for path in paths if (entry := _local_child(path))]
        filesystem, path = _filesystem_and_path(folder)
        if not s3_raw.is_needed(path):
            found = filesystem.get_file_info(fs.FileSelector(path))
            # If keys such as folder//a exist, Arrow lists the folder as its own child instead.
            if all(info.path.rstrip("/") != path for info in found):
                return list(map(_s3_entry, found))
        return list(map(_s3_entry, s3_raw.children(path)))

    visible = (entry for entry in with_retries(folder, look) if not is_hidden(entry.name))
    return sorted(visible, key=lambda entry: entry.address + "/" * entry.is_folder)


def is_hidden(name: str) -> bool:
    """True for dot files, and for those that an operating system or a network drive adds."""
    is_download_mark = name.endswith(":Zone.Identifier")
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or is_download_mark


def read(address: str) -> bytes:
    def fetch() -> bytes:
        with contextlib.closing(_open(address)) as file:
            return bytes(file.read())

    return with_retries(address, fetch)


def read_text(address: str) -> str:
    data = read(address)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RaykbError(f"{address}, line {line}: not UTF-8. Save it as UTF-8.") from None


def _open(address: str) -> pa.NativeFile | s3_raw.File:
    filesystem, path = _filesystem_and_path(address)
    if is_s3(address) and s3_raw.is_needed(path):
        return s3_raw.File(path)
    return filesystem.open_input_file(path)


def delete_folder(address: str) -> None:
    if find(address):
        filesystem, path = _filesystem_and_path(address)
        with_retries(address, lambda: filesystem.delete_dir(path))


def files_under(folder: str) -> list[str]:
    """The address of every file at any depth, hidden ones too."""

    def look() -> list[str]:
        filesystem, path = _filesystem_and_path(folder)
        found = filesystem.get_file_info(
            fs.FileSelector(path, allow_not_found=True, recursive=True)
        )
        return [folder + info.path.removeprefix(path) for info in found if info.is_file]

    return with_retries(folder, look)


def delete_files(addresses: Iterable[str]) -> None:
    def delete(address: str) -> None:
        filesystem, path = _filesystem_and_path(address)
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(path)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda each: with_retries(each, lambda: delete(each)), addresses))


class Reader:
    """A seekable file whose reads are retried, for the tar and Parquet readers."""

    closed = False

    def __init__(self, address: str) -> None:
        self._address = address
        self._file = with_retries(address, lambda: _open(address))
        self._size = int(with_retries(address, self._file.size))
        self._position = 0

    def read(self, count: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        count = left if count < 0 else min(count, left)
        if not count:
            return b""
        data = with_retries(self._address, lambda: self._file.read_at(count, self._position))
        self._position += len(data)
        return bytes(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._file.close()


def check_lasting(address: str) -> None:
    """Refuses an address that raykb can't write to, or that is deleted when the Ray job ends."""
    if is_s3(address) and s3_raw.is_needed(address.removeprefix("s3://")):
        raise RaykbError(f"raykb writes no key with //. Use single slashes in {address}")
    if "/runtime_resources/working_dir_files/" in address:
        raise RaykbError(
            f"{os.path.basename(address)} would be written to the Ray job's working folder, which "
            "no other node sees and which goes with the job. Use s3:// or a shared disk."
        )


@contextlib.contextmanager
def writing_to(place: str) -> Iterator[None]:
    """Turns the error of a full disk or quota into one that names `place`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise no_room(place, error) from None


def scratch_place(address: str) -> str:
    """Describes where `replacing` needs room, for the message of `writing_to`."""
    return f"{address} by way of {tempfile.gettempdir()}" if is_s3(address) else address


@contextlib.contextmanager
def replacing(address: str) -> Iterator[Path]:
    """Yields a scratch file, which replaces `address` only if the block ends without an error."""

    def make_scratch() -> tempfile.TemporaryDirectory[str]:
        folder = None if is_s3(address) else os.path.dirname(address)
        if folder:
            os.makedirs(folder, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".raykb-", dir=folder)

    def publish() -> None:
        if is_s3(address):
            filesystem, path = _filesystem_and_path(address)
            with scratch.open("rb") as source, filesystem.open_output_stream(path, None) as target:
                shutil.copyfileobj(source, target, 2**23)
        else:
            scratch.replace(address)

    check_lasting(address)
    existing = find(address)
    if existing and existing.is_folder:
        raise RaykbError(f"{address} is a folder. Name the file to write.")
    with with_retries(address, make_scratch) as folder:
        scratch = Path(folder) / os.path.basename(address)
        with writing_to(scratch_place(address)):
            yield scratch
        with_retries(address, publish)
