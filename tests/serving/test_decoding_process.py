"""The process in which a server decodes its clients' images."""

import asyncio

import numpy as np
import pytest

from raykb import encoders, limits
from raykb.encoders.embedding import Decoder
from raykb.records import Location, Record
from raykb.serving.deployments.decoding_process import DecodingProcess
from tests.makers import picture
from tests.serving.requests import blank


def many_scans():
    """A JPEG of 1 MB that repeats its last scan, each time a pass over 16 megapixels."""
    jpeg = blank(16, "JPEG", progressive=True)
    last_scan = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    return jpeg[:-2] + last_scan * (10**6 // len(last_scan)) + jpeg[-2:]


@pytest.mark.parametrize(
    ("limit", "most", "make", "reason"),
    [
        ("DECODE_SECONDS", 1, many_scans, "over the limit of 1 seconds to decode"),
        ("DECODE_BYTES", 10**8, lambda: blank(36, "PNG"), "over the limit of 0.1 GB to decode"),
    ],
)
def test_a_costly_image_is_refused_and_the_next_one_decoded(
    monkeypatch, tiny, limit, most, make, reason
):
    monkeypatch.setattr(limits, limit, most)
    decoder, process = Decoder(encoders.describe(tiny)), DecodingProcess()
    costly, ordinary = (
        asyncio.run(process.decode(decoder, Record(Location("", "a"), data=data)))
        for data in (make(), picture())
    )
    assert reason in costly.error
    expected = decoder(Record(Location("", "a"), data=picture()))
    np.testing.assert_array_equal(ordinary.pixels, expected.pixels)
