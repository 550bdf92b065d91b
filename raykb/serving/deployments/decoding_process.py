"""Decoding clients' images in a separate process, with limits on its memory and time.

A header does not show all that a file will cost, and a thread could not be stopped half-way.
"""

import asyncio
import contextlib
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import psutil

from raykb import ids, limits
from raykb.encoders.embedding import Decoder
from raykb.records import Record

_REMEDY = "so send a smaller copy"


class DecodingProcess:
    """Decodes one image at a time, in the order of the calls."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._start()

    async def decode(self, decoder: Decoder, record: Record) -> Record:
        return await asyncio.wrap_future(self._thread.submit(self._decode, decoder, record))

    def _start(self) -> None:
        self._pipe, other_end = multiprocessing.Pipe()
        # Not multiprocessing.Process, which would import Ray's worker script again.
        with other_end:
            arguments = [other_end.fileno(), limits.DECODE_BYTES, limits.DECODE_SECONDS]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
                pass_fds=[other_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._pipe.recv()  # It is ready.

    def _decode(self, decoder: Decoder, record: Record) -> Record:
        if self._process.poll() is not None:
            self._start()
        try:
            self._pipe.send((decoder, record))
            decoded: Record = self._pipe.recv()
        except (EOFError, ConnectionError):
            error = _why_it_ended(self._process.wait())
            return Record(record.location, ids.of(record.data or b""), error=error)
        return decoded


def _why_it_ended(status: int) -> str:
    if status == -signal.SIGPROF:
        return f"over the limit of {limits.DECODE_SECONDS} seconds to decode, {_REMEDY}"
    return f"damaged, or over the limit of {limits.DECODE_BYTES / 10**9:g} GB to decode, {_REMEDY}"


def _decode_until_closed(pipe: Connection, most_bytes: int, most_seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Open requests are finished after Ctrl-C.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    # A MemoryError ends the process, and the next image gets a new one.
    # Only Linux says how much counts towards the limit. A lower limit may be in force already.
    with contextlib.suppress(AttributeError, ValueError):
        in_use = psutil.Process().memory_info().data
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + most_bytes, hard_limit))
    pipe.send(None)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            decoder, record = pipe.recv()
            signal.setitimer(signal.ITIMER_PROF, most_seconds)  # Its signal ends the process too.
            pipe.send(decoder(record))
            signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _decode_until_closed(Connection(int(sys.argv[1])), int(sys.argv[2]), float(sys.argv[3]))
