"""From an image's bytes to its vector, in the same way for a job and for a server."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from raykb import encoders, ids, limits, vectors
from raykb.encoders import Fingerprint
from raykb.errors import UnusableError
from raykb.io import images
from raykb.records import Record


@dataclass(frozen=True)
class Decoder:
    """Bytes to an id and pixels."""

    fingerprint: Fingerprint
    thumbnails: bool = False
    keep_originals: bool = False
    # Sorted ids of images that need not be looked at again.
    known: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, ids.PACKED))
    most_pixels: int = limits.PIXELS

    def __call__(self, record: Record) -> Record:
        data, record.data = record.data, None
        if data is None:
            return record
        record.id = ids.of(data)
        if ids.among(record.id, self.known):
            return record
        try:
            picture = images.decode(
                data,
                draft=self.fingerprint.draft,
                most_pixels=self.most_pixels,
                scaling=self.fingerprint.scaling,
            )
        except UnusableError as error:
            record.error = str(error)
            return record
        record.pixels = self.fingerprint.pixels(picture)
        record.thumbnail = images.thumbnail(picture) if self.thumbnails else None
        record.data = data if self.keep_originals else None
        return record


class Embedder:
    """Pixels to a vector, or to an error. The model loads when the first pixels come."""

    def __init__(self, fingerprint: Fingerprint, threads: int | None = None) -> None:
        self.fingerprint = fingerprint
        self._threads = threads
        self._encoder: encoders.Encoder | None = None

    def encoder(self) -> encoders.Encoder:
        self._encoder = self._encoder or encoders.load(self.fingerprint, self._threads)
        return self._encoder

    def __call__(self, records: list[Record]) -> list[Record]:
        waiting = [(each, each.pixels) for each in records if each.pixels is not None]
        if waiting:
            encoded = self.encoder()(np.stack([pixels for _, pixels in waiting]))
            for (record, _), vector in zip(waiting, encoded, strict=True):
                record.pixels = None
                if vectors.has_direction(vector):
                    record.vector = vector
                else:
                    record.error = f"the encoder's vector for it {vectors.NO_DIRECTION}"
                    record.thumbnail = record.data = None
        return records
