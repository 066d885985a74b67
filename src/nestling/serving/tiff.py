"""Reads a TIFF's first image with tifffile, and decides which of its bands are colours."""

import io
import math

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .depth import Raster, UnreadableError, Values, float_range, is_alpha

MAX_DECODED_BYTES = 512 * 2**20
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_BANDS_AS_WIDTH = 16


class Tiff:
    """The header of a TIFF's first image. `read` decodes its samples."""

    def __init__(self, data: bytes) -> None:
        file = tifffile.TiffFile(io.BytesIO(data))
        if not file.pages:
            raise UnreadableError("corrupt or truncated image: the TIFF's list of images is missing")
        self._file, self._page = file, file.pages.first
        page = self._page
        # ImageJ gives each channel a page of its own.
        self._planes = int((file.imagej_metadata or {}).get("channels", 1)) if len(page.shape) == 2 else 1
        self._bands = page.samplesperpixel * self._planes
        self.size = page.imagewidth, page.imagelength
        self.orientation = page.tags.valueof("Orientation", 1)
        self.is_deep = page.dtype not in (np.uint8, np.bool_)
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > len(data):
            raise UnreadableError("corrupt or truncated image: the TIFF ends before its pixels do")
        if page.imagewidth <= _MOST_BANDS_AS_WIDTH and len(file.pages) > _MOST_BANDS_AS_WIDTH:
            raise UnreadableError(
                f"a TIFF of {len(file.pages):,} pages that are {page.imagewidth} pixels wide, which seem "
                "to be the rows of one image with that many bands. Save one band, or three"
            )

    @property
    def needs_conversion(self) -> bool:
        """Whether it has a palette, inks, packed bits or the like, which Pillow turns into colours."""
        page = self._page
        is_plain = page.photometric in (*_GREY, PHOTOMETRIC.RGB) and page.dtype and page.bitspersample >= 8
        is_readable = is_plain and page.compression in tifffile.TIFF.DECOMPRESSORS
        if not is_readable and self.is_deep and page.axes.startswith("S"):
            raise self.unsupported()  # Pillow would take each plane's bytes for pixels.
        return not is_readable

    def unsupported(self) -> UnreadableError:
        page = self._page
        model, method = (getattr(each, "name", each) for each in (page.photometric, page.compression))
        return UnreadableError(
            f"a TIFF with {self._bands} {page.bitspersample}-bit bands, the colour model {model} and the "
            f"compression {method}, which cannot be read. Save it as grey or RGB"
        )

    def read(self) -> Raster:
        page, is_grey = self._page, self._page.photometric in _GREY
        values = self._samples()
        if values.dtype.kind == "f":
            own_range = float_range(values[..., :3])
        else:
            own_range = (0, 2 ** min(page.bitspersample, 16) - 1)
        colours, alpha = 1 if is_grey and self._bands <= 2 else 3, None
        mark = next(iter(page.extrasamples[-1:]), None) if self._bands == colours + 1 else None
        # A map's mask has no soft edges, and its infrared band may be saturated in many places.
        if mark in _ALPHA and is_alpha(values[..., -1], own_range[1], 1 if page.is_geotiff else 0.5):
            alpha = values[..., -1]
        if is_grey and (self._bands > 4 or (self._bands == 2 and mark not in _ALPHA)):
            raise UnreadableError(
                f"a TIFF with {self._bands} bands, and it does not say which are colours. "
                "Save one band, or three"
            )
        return Raster(
            values[..., :colours],
            own_range,
            alpha,
            premultiplied=mark == EXTRASAMPLE.ASSOCALPHA,
            white_is_zero=page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE,
            no_data=page.nodata if "GDAL_NODATA" in page.tags else np.nan,
        )

    def _samples(self) -> Values:
        """Of shape (height, width, bands)."""
        page = self._page
        if page.dtype is None or page.dtype.kind not in "uif":
            raise UnreadableError(f"a TIFF whose bands hold {page.dtype}. Save them as integers or floats")
        if max(page.size * self._planes, math.prod(page.chunks)) * page.dtype.itemsize > MAX_DECODED_BYTES:
            raise UnreadableError(f"too many bytes in its bands: the limit is {MAX_DECODED_BYTES:,}")
        if self._planes > 1:
            return np.moveaxis(self._file.asarray(key=range(self._planes), maxworkers=1), 0, -1)
        # The axes are separate bands, depth, height, width and interleaved bands.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
