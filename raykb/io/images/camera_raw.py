"""Refuses camera raw files by their content. Many are TIFFs whose first page is a tiny preview."""

import re
from typing import TYPE_CHECKING

from raykb.errors import UnusableError

if TYPE_CHECKING:
    from tifffile import TiffPage

_SIGNATURES = {
    "Canon CR2": rb"II\*\0....CR\x02",
    "Canon CR3": rb"....ftypcrx ",
    "Canon CRW": rb"II....HEAPCCDR",
    "Fujifilm RAF": rb"FUJIFILMCCD-RAW",
    "Minolta MRW": rb"\0MRM",
    "Olympus ORF": rb"IIRO|IIRS|MMOR",
    "Panasonic RW2": rb"IIU\0",
    "Phase One IIQ": rb"II\*\0....IIII.waR",
    "Sigma X3F": rb"FOVb",
}
_ANY_SIGNATURE = re.compile(b"|".join(b"(%s)" % each for each in _SIGNATURES.values()), re.DOTALL)
_FORMATS_BY_MAKER = {
    "hasselblad": "Hasselblad 3FR",
    "nikon": "Nikon NEF",
    "pentax": "Pentax PEF",
    "ricoh": "Pentax PEF",
    "samsung": "Samsung SRW",
    "sony": "Sony ARW",
}
_MAKE_TAG, _DNG_VERSION_TAG = 271, 50706
_SENSOR_PHOTOMETRICS = 32803, 34892  # A color filter array, and linear raw.
_SENSOR_COMPRESSIONS = 32767, 32769, 32770, 32772, 34713, 65535  # The makers' own.


def check_signature(data: bytes) -> None:
    found = _ANY_SIGNATURE.match(data)
    if found and found.lastindex:
        raise _refusal(list(_SIGNATURES)[found.lastindex - 1])


def check_pages(pages: list["TiffPage"]) -> None:
    tags = pages[0].tags
    if _DNG_VERSION_TAG in tags:
        raise _refusal("DNG")
    for page in pages:
        if page.photometric in _SENSOR_PHOTOMETRICS or page.compression in _SENSOR_COMPRESSIONS:
            maker = str(tags.valueof(_MAKE_TAG, "")).lower().partition(" ")[0]
            raise _refusal(_FORMATS_BY_MAKER.get(maker, "TIFF/EP"))


def _refusal(format_name: str) -> UnusableError:
    return UnusableError(f"a camera raw file ({format_name}): export it as JPEG or TIFF")
