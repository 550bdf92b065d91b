"""What Pillow does not tell of a JPEG: how much memory it takes, and whether its data is whole."""

import re

from PIL import Image

END_MARKER = b"\xff\xd9"
_SCAN_MARKER = b"\xff\xda"


def has_one_scan(image: Image.Image, header: bytes) -> bool:
    """A JPEG of several scans is held whole in memory, however small a draft is asked for."""
    # The header ends with the first scan's own, whose length depends on the channels in that scan.
    scan_header = header[-8 - 2 * len(image.getbands()) :]
    return scan_header.startswith(_SCAN_MARKER) and not image.info.get("progressive")


def lacks_only_its_end(data: bytes, header: bytes, channels: int) -> bool:
    import simplejpeg

    # A file that is cut between two scans is valid, but blurred.
    if _finished_coefficients(data[header.rfind(_SCAN_MARKER) :]) < 64 * channels:
        return False
    # libjpeg fills in missing data with grey and only warns, which Pillow ignores.
    try:
        simplejpeg.decode_jpeg(data + END_MARKER, min_height=1, min_width=1, strict=True)
    except ValueError:
        return False
    return True


def _finished_coefficients(scans: bytes) -> int:
    """How many of each channel's 64 coefficients have been sent to their last bit, in all."""
    count = 0
    for found in re.finditer(_SCAN_MARKER + b"\0[\x08\x0a\x0c\x0e]([\1-\4])", scans):
        channels = ord(found[1])
        start = found.end() + 2 * channels
        first, last, bits = scans[start : start + 3].ljust(3, b"\xff")
        if not bits & 0x0F:
            count += channels * (last - first + 1)
    return count
