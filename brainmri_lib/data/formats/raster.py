"""PNG, JPEG, TIFF, BMP, GIF and WebP, through Pillow."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from brainmri_lib.data.formats import itk
from brainmri_lib.data.mask_values import LABEL_CODE_LIMIT, binarise_mask
from brainmri_lib.data.scan import MAX_PIXELS, Scan, check_shape
from brainmri_lib.errors import InputError
from brainmri_lib.imaging.colour import convert_to_greyscale

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp")
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
HIGH_BIT_DEPTH_MODES = ("I", "F")  # over 8 bits, which Pillow's mode "L" would clip
DECODING_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    TypeError,
    IndexError,
    struct.error,
)


def read(path: str | Path) -> Scan:
    """Read one slice as intensities, after applying its EXIF orientation.

    Parameters
    ----------
    path : str or Path
        A file in one of `FORMATS`.

    Returns
    -------
    Scan
        One slice without geometry, in the stored bit depth. Transparent pixels are 0.

    Raises
    ------
    InputError
        If the file is damaged, too large, or has several pages.
    """
    path = Path(path)
    with _open_image(path) as stored_image:
        if _has_16_bit_channels(stored_image):
            return Scan.from_raster(convert_to_greyscale(itk.read_pixels(path)))
        image = ImageOps.exif_transpose(stored_image)
        is_grey = image.mode == "L" and not image.has_transparency_data
        if is_grey or image.mode.startswith(HIGH_BIT_DEPTH_MODES):
            return Scan.from_raster(np.asarray(image))
        intensities, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
        return Scan.from_raster(intensities * (alpha > 0))


def read_rgb_channels(path: str | Path) -> np.ndarray:
    """Read the colour channels, for a dataset that stores an MRI sequence in each.

    Parameters
    ----------
    path : str or Path
        A file in one of `FORMATS`.

    Returns
    -------
    ndarray of uint8, shape (height, width, 3)
    """
    path = Path(path)
    with _open_image(path) as stored_image:
        return np.asarray(ImageOps.exif_transpose(stored_image).convert("RGB"))


def read_mask(path: str | Path) -> np.ndarray:
    """Read a mask stored as labels, colours, palette indices or opacity.

    Parameters
    ----------
    path : str or Path
        A file in one of `FORMATS`.

    Returns
    -------
    ndarray of bool, shape (height, width)
        True for every label but the background.
    """
    path = Path(path)
    with _open_image(path) as image:
        if _has_16_bit_channels(image):
            values = _premultiply_alpha(itk.read_pixels(path))
        else:
            ImageOps.exif_transpose(image, in_place=True)
            values = _get_mask_values(image)
        is_lossy = image.format in ("JPEG", "MPO") or (
            image.format == "WEBP" and _is_lossy_webp(path)
        )
    return binarise_mask(values, path, is_lossy)


def _is_lossy_webp(path: Path) -> bool:
    """Look for the RIFF chunk of lossy pixel data, which Pillow does not report."""
    with path.open("rb") as file:
        file.seek(12)
        while header := file.read(8):
            name, size = struct.unpack("<4sI", header)
            if name in (b"VP8 ", b"VP8L"):
                return name == b"VP8 "
            file.seek(size + size % 2, os.SEEK_CUR)
    return False


def _has_16_bit_channels(image: ImageFile) -> bool:
    """Pillow keeps only the high byte of such channels, which may be all zero."""
    is_colour = image.mode.startswith("RGB")
    return is_colour and bool(re.search("(RGB.?|LA);16", str(image.tile[:1])))


def _get_mask_values(image: Image.Image) -> np.ndarray:
    is_grey = image.mode in ("1", "L") and not image.has_transparency_data
    if is_grey or image.mode.startswith(HIGH_BIT_DEPTH_MODES):
        return np.asarray(image)
    colours = np.asarray(image.convert("RGBA"))
    if image.mode == "P":
        # Encoders reorder palettes, so colours are used unless they lose a label.
        indices = np.asarray(image)
        used_indices, first_pixels = np.unique(indices, return_index=True)
        colour_count = len(np.unique(colours.reshape(-1, 4)[first_pixels], axis=0))
        if not indices.any() or colour_count < len(used_indices) <= LABEL_CODE_LIMIT:
            return indices
    return _premultiply_alpha(colours)


def _premultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    """Return mask channels in which every transparent pixel is 0."""
    if pixels.shape[-1] not in (2, 4):
        return pixels
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == alpha.max():
        is_blank = not alpha.any() and (colours == colours[0, 0]).all()
        return alpha if is_blank else colours
    premultiplied = np.rint(colours * (alpha / np.float32(alpha.max())))
    is_black = ~premultiplied.any(axis=-1)
    # Opaque black beside another colour is background, as in a padded mask.
    if not is_black.all() and (alpha[is_black] == alpha.max()).any():
        return premultiplied
    return np.concatenate([premultiplied, alpha], axis=-1)


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile]:
    try:
        # Given a path, Pillow memory-maps a TIFF, and misreads a rotated one.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as stored_image:
            check_shape(stored_image.size, path)
            # A phone's JPEG may hold a preview as a second frame.
            if (
                stored_image.format != "MPO"
                and getattr(stored_image, "n_frames", 1) > 1
            ):
                raise InputError(
                    f"{path} has several pages. Save each as its own file."
                )
            if isinstance(stored_image, TiffImageFile) and _is_unsupported_tiff(
                stored_image
            ):
                raise InputError(
                    f"{path} is an unsupported TIFF variant. Save it as a PNG."
                )
            yield stored_image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{path} has over {MAX_PIXELS:,} pixels. Downsample it."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or in an unsupported format."
            + (" Unzip it first." if path.suffix.lower() == ".zip" else "")
        ) from error
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read {path} as a 2D image: {error}") from error


def _is_unsupported_tiff(tiff: TiffImageFile) -> bool:
    tags = tiff.tag_v2
    is_unsigned = tags.get(Tag.SampleFormat, (1,))[0] == 1
    if tags.get(Tag.BitsPerSample, (1,))[0] <= 8:
        return not is_unsigned
    if tiff.mode.startswith("RGB"):
        is_planar = tags.get(Tag.PlanarConfiguration, 1) != 1
        return is_planar or tags.get(Tag.Orientation, 1) != 1
    is_byte_swapped = tags.prefix == b"MM" and tags.get(Tag.Compression, 1) != 1
    return tags.get(Tag.PhotometricInterpretation) == 0 or (
        is_byte_swapped and not is_unsigned
    )
