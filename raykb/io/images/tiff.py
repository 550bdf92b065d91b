"""TIFFs that Pillow refuses or misreads: those with wide or signed numbers, or further bands."""

import io
import itertools
import logging
import math

import numpy as np
from PIL import ExifTags
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from raykb.errors import UnusableError
from raykb.io.images import camera_raw
from raykb.io.images.levels import Raster
from raykb.io.images.size_limits import check_size

_COLOR_BANDS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
# These unpack to the size that the header states. An embedded JPEG 2000, say, may take any size.
_COMPRESSIONS = {
    COMPRESSION[name] for name in "NONE LZW ADOBE_DEFLATE DEFLATE PACKBITS LZMA ZSTD".split()
}
_ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
_NO_DATA_TAG = 42113  # GDAL keeps the value of missing pixels here.
_PAGES_LOOKED_AT = 8
_BYTES_A_PIXEL = 8  # A pixel that takes more counts as several against the limit.

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It logs each oddity that it gets past.


def main_page(data: bytes, most_pixels: int) -> TiffPage:
    """The first page that is not a preview of another."""
    file = TiffFile(io.BytesIO(data))
    pages: list[TiffPage] = []
    for outer in itertools.islice(file.pages, _PAGES_LOOKED_AT):
        inner = itertools.islice(outer.pages or (), _PAGES_LOOKED_AT)
        pages += [each.aspage() for each in (outer, *inner)]
    if not pages:
        raise UnusableError("damaged image: the TIFF has no pages")
    camera_raw.check_pages(pages)
    page = next((each for each in pages if not each.is_reduced), pages[0])
    _check_unpacked_size(page, most_pixels)
    # Unless told otherwise, tifffile saves an array [height, width, bands] as a page for each row.
    could_be_a_row = page.is_shaped and page.imagewidth <= 16 and page.samplesperpixel == 1
    if could_be_a_row and len(file.pages) > page.imagewidth:
        raise _too_many_bands(page.imagewidth)
    return page


def is_for_pillow(page: TiffPage) -> bool:
    """True if Pillow should read this page, rather than tifffile.

    Pillow is right for plain 8 bits, and it alone knows palettes, CMYK and other color spaces.
    """
    if page.offset != page.parent.pages.first.offset:
        return False
    if page.photometric not in _COLOR_BANDS:
        return True
    bands = _COLOR_BANDS[PHOTOMETRIC(page.photometric)]
    has_plain_bands = page.samplesperpixel == bands or (bands, page.samplesperpixel) == (3, 4)
    is_shallow = page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample in (1, 2, 4, 8)
    return is_shallow and (has_plain_bands or page.compression not in _COMPRESSIONS)


def orientation(page: TiffPage) -> int:
    return int(page.tags.valueof(ExifTags.Base.Orientation, 1))


def read(page: TiffPage) -> Raster:
    _check_readable(page)
    color_bands, alpha_band = _bands(page)
    # [separate bands, depth, height, width, interleaved bands], and one of the two counts is 1.
    stored = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)
    bands = np.moveaxis(stored[:, 0, :, :, 0], 0, -1) if len(stored) > 1 else stored[0, 0]
    # 16 or 32 bits are a container for any depth. Another number of bits is the depth itself.
    states_depth = bands.dtype.kind in "ub" and page.bitspersample not in (16, 32, 64)
    return Raster(
        colors=bands[..., :color_bands],
        alpha=None if alpha_band is None else bands[..., alpha_band : alpha_band + 1],
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        is_inverted=page.tags.valueof(ExifTags.Base.PhotometricInterpretation)
        == PHOTOMETRIC.MINISWHITE,
        white=2**page.bitspersample - 1 if states_depth else None,
        no_data=page.nodata if _NO_DATA_TAG in page.tags else None,
    )


def _check_readable(page: TiffPage) -> None:
    if page.dtype is None or page.dtype.kind not in "buif" or page.photometric not in _COLOR_BANDS:
        raise _unreadable(
            f"{page.bitspersample}-bit {_name(page.sampleformat, SAMPLEFORMAT)} numbers "
            f"in {_name(page.photometric, PHOTOMETRIC)} colors"
        )
    if page.compression not in _COMPRESSIONS:
        raise _unreadable(f"{_name(page.compression, COMPRESSION)} compression")


def _check_unpacked_size(page: TiffPage, most_pixels: int) -> None:
    check_size(page.imagewidth, page.imagelength, most_pixels)
    numbers = max(page.size, math.prod(page.chunks))  # A tile may be larger than the picture.
    most_bytes = most_pixels * _BYTES_A_PIXEL
    if page.dtype is not None and numbers * page.dtype.itemsize > most_bytes:
        raise UnusableError(f"over the limit of {most_bytes // 10**6:,} MB when unpacked")


def _bands(page: TiffPage) -> tuple[int, int | None]:
    """How many of the first bands are the picture's colors, and which band is its alpha."""
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alphas = [first_extra + n for n, kind in enumerate(page.extrasamples) if kind in _ALPHAS]
    alpha_band = alphas[0] if alphas else None
    others = page.samplesperpixel - len(alphas)
    # GDAL calls three bands grey unless they have 8 bits.
    if others == 3 or (others > 3 and page.photometric == PHOTOMETRIC.RGB):
        return 3, alpha_band
    if others == 1:
        return 1, alpha_band
    raise _too_many_bands(others)


def _name(code: int, names: type[COMPRESSION | PHOTOMETRIC | SAMPLEFORMAT]) -> str:
    return next((each.name for each in names if each == code), f"type {code}")


def _unreadable(what: str) -> UnusableError:
    return UnusableError(f"a TIFF with {what}: save it as plain RGB or grey")


def _too_many_bands(count: int) -> UnusableError:
    return _unreadable(f"{count} bands and no word of which are red, green and blue")
