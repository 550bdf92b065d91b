"""Two facts that Pillow does not give: how much memory a JPEG takes, and whether it is whole."""

import re

from PIL import Image

END_MARKER = b"\xff\xd9"
_SCAN_MARKER = b"\xff\xda"


def has_one_scan(image: Image.Image, header: bytes) -> bool:
    """True if a draft saves memory. A JPEG of several scans is always held whole."""
    # The file's header ends with that of the first scan, whose length depends on its channels.
    scan_header = header[-8 - 2 * len(image.getbands()) :]
    return scan_header.startswith(_SCAN_MARKER) and not image.info.get("progressive")


def lacks_only_its_end(data: bytes, header: bytes, channels: int) -> bool:
    """True if all the image data is there, and only the end marker is missing."""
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
    """Counts the coefficients, of 64 in each channel, whose last bit these scans contain."""
    count = 0
    for found in re.finditer(_SCAN_MARKER + b"\0[\x08\x0a\x0c\x0e]([\1-\4])", scans):
        channels = ord(found[1])
        start = found.end() + 2 * channels
        first, last, bits = scans[start : start + 3].ljust(3, b"\xff")
        if not bits & 0x0F:
            count += channels * (last - first + 1)
    return count
