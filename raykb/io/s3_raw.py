"""Reads S3 keys that contain //, which a careless join of paths makes and Arrow can't address."""

import contextlib
from collections.abc import Iterator

from pyarrow import fs

from raykb.io import s3


def is_needed(path: str) -> bool:
    """True if Arrow can't address this path. A path here is bucket/key, as in Arrow."""
    return "//" in path


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise OSError(str(error)) from None


def _listing(bucket: str, prefix: str) -> Iterator[fs.FileInfo]:
    """The files and folders that start with a prefix, in the order of their keys."""
    pages = s3.raw_client(bucket).get_paginator("list_objects_v2")
    with _as_os_errors():
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            for file in page.get("Contents", ()):
                facts = {"size": file["Size"], "mtime": file["LastModified"]}
                yield fs.FileInfo(f"{bucket}/{file['Key']}", fs.FileType.File, **facts)
            for folder in page.get("CommonPrefixes", ()):
                yield fs.FileInfo(f"{bucket}/{folder['Prefix'][:-1]}", fs.FileType.Directory)


def find(path: str) -> fs.FileInfo | None:
    bucket, _, key = path.partition("/")
    first = next(_listing(bucket, key), None)
    if first and first.path == path and first.is_file:
        return first
    is_folder = next(_listing(bucket, f"{key}/"), None) is not None
    return fs.FileInfo(path, fs.FileType.Directory) if is_folder else None


def children(folder: str) -> list[fs.FileInfo]:
    """Lists a folder. As on a disk, a//b counts as a child of a, but its key stays as it is."""
    bucket, _, prefix = f"{folder}/".partition("/")
    found = []
    for info in _listing(bucket, prefix):
        if info.path != f"{folder}/":
            found.append(info)
        elif not info.is_file:  # A file named folder/ is only the S3 console's folder marker.
            found += children(info.path)
    return found


class File:
    """An S3 object with the methods of an open Arrow file that `storage` calls."""

    def __init__(self, path: str) -> None:
        self._bucket, _, self._key = path.partition("/")

    def size(self) -> int:
        with _as_os_errors():
            head = s3.raw_client(self._bucket).head_object(Bucket=self._bucket, Key=self._key)
        return int(head["ContentLength"])

    def read(self, **part: str) -> bytes:
        with _as_os_errors():
            client = s3.raw_client(self._bucket)
            return bytes(
                client.get_object(Bucket=self._bucket, Key=self._key, **part)["Body"].read()
            )

    def read_at(self, count: int, offset: int) -> bytes:
        return self.read(Range=f"bytes={offset}-{offset + count - 1}")

    def close(self) -> None:
        """Nothing stays open between reads."""
