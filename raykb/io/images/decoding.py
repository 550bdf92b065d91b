"""Bytes to the upright RGB picture that a person sees."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import pillow_heif
from PIL import ExifTags, Image, ImageCms

from raykb import limits
from raykb.errors import UnusableError
from raykb.io.images import camera_raw, jpeg
from raykb.io.images.levels import Raster, Scaling, grey_converter
from raykb.io.images.size_limits import check_size, too_large
from raykb.io.images.strips import assemble, shrink_factor

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .apng .gif .bmp .tif .tiff .webp .heic .heif .hif .avif "
    ".jp2 .ppm .pgm .pbm .pnm".split()
)
# Only these are tried. Otherwise Pillow would run Ghostscript on PostScript named photo.jpg.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_PNG_DEPTH_OFFSET = 24  # The position of the byte that gives a PNG's bit depth.
# The turn or flip that makes a picture upright, for each EXIF orientation.
_UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = limits.PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(
    data: bytes, draft: int = 0, most_pixels: int = limits.PIXELS, scaling: Scaling = "values"
) -> Image.Image:
    """The upright RGB picture in a file.

    With `draft`, a large JPEG comes at a fraction of its size, with sides at least that long, and
    a huge picture of any format is shrunk. A file that needs more than `most_pixels` in memory is
    refused from its header.
    """
    limits.check_file_size(len(data))
    if not data:
        raise UnusableError("the file is empty")
    camera_raw.check_signature(data)
    reader = _Reader(draft=draft, most_pixels=min(most_pixels, limits.PIXELS), scaling=scaling)
    try:
        read = reader.read_tiff if data.startswith(_TIFF_SIGNATURES) else reader.read
        picture, orientation = read(data)
        turn = _UPRIGHT_BY_ORIENTATION.get(orientation)
        return picture if turn is None else picture.transpose(turn)
    except Image.DecompressionBombError:
        raise too_large(reader.most_pixels) from None
    except Image.UnidentifiedImageError:
        raise UnusableError("not an image in a format that raykb reads") from None
    except (MemoryError, UnusableError):
        raise
    except Exception as error:  # Decoders report damage with many types of error.
        raise UnusableError(f"damaged image: {error}") from None


@dataclass(frozen=True)
class _Reader:
    """Reads a file as an RGB picture and its EXIF orientation.

    The caller turns the picture. By then the original is freed, which keeps peak memory lower.
    """

    draft: int
    most_pixels: int
    scaling: Scaling

    def read_tiff(self, data: bytes) -> tuple[Image.Image, int]:
        from raykb.io.images import tiff

        page = tiff.main_page(data, self.most_pixels)
        # Banks that scale by type were made with Pillow alone, and must go on getting its pixels.
        if (self.scaling == "type" or tiff.is_for_pillow(page)) and _pillow_opens(data):
            return self.read(data)
        raster = tiff.read(page)
        return raster.as_rgb(shrink=bool(self.draft)), tiff.orientation(page)

    def read(self, data: bytes) -> tuple[Image.Image, int]:
        image = self._load(data)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        is_deep_png = image.format == "PNG" and data[_PNG_DEPTH_OFFSET] == 16
        if is_deep_png and image.mode in ("RGB", "RGBA") and self.scaling == "values":
            image.close()  # Pillow kept only the upper 8 bits.
            return _deep_png(data).as_rgb(shrink=bool(self.draft)), orientation
        return self._as_rgb(image), orientation

    def _load(self, data: bytes) -> Image.Image:
        file = io.BytesIO(data)
        image = Image.open(file, formats=_FORMATS)
        check_size(*image.size, limits.PIXELS)
        size_in_memory = image.size
        is_jpeg = image.format in ("JPEG", "MPO")
        header = data[: file.tell()] if is_jpeg else b""
        if is_jpeg and self.draft:
            image.draft(None, (self.draft, self.draft))
            if jpeg.has_one_scan(image, header):
                size_in_memory = image.size
        check_size(*size_in_memory, self.most_pixels)
        try:
            image.load()
        except OSError:
            channels = len(image.getbands())
            image.close()
            may_lack_its_end = is_jpeg and not data.endswith(jpeg.END_MARKER)
            if may_lack_its_end and jpeg.lacks_only_its_end(data, header, channels):
                return self._load(data + jpeg.END_MARKER)
            raise
        return image

    def _as_rgb(self, image: Image.Image) -> Image.Image:
        shrink = bool(self.draft) and shrink_factor(*image.size) > 1
        convert = self._converter(image)
        if convert is _on_white and not image.has_transparency_data and not shrink:
            return image if image.mode == "RGB" else image.convert("RGB")
        return assemble(*image.size, lambda strip: convert(image.crop(strip)), shrink=shrink)

    def _converter(self, image: Image.Image) -> Callable[[Image.Image], Image.Image]:
        """Returns a function that turns any strip of this image into RGB."""
        if image.mode.startswith(("I", "F")):
            return grey_converter(image, self.scaling)
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if inks.profile.xcolor_space == "CMYK":
                screen = ImageCms.createProfile("sRGB")
                return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply
        return _on_white


def _pillow_opens(data: bytes) -> bool:
    try:
        Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        return False
    return True


def _deep_png(data: bytes) -> Raster:
    """Reads a PNG with all 16 bits of each channel."""
    import imagecodecs

    bands = imagecodecs.png_decode(data)  # Grey or RGB, and then perhaps alpha.
    if bands.shape[2] == 3:
        return Raster(colors=bands)
    return Raster(colors=bands[..., :-1], alpha=bands[..., -1:])


def _on_white(image: Image.Image) -> Image.Image:
    """Converts to RGB, with white behind the transparent parts."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
