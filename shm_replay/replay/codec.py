"""How compressed values are stored: as raw LZ4 blocks, or as JPEG images."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shm_replay._core import native
from shm_replay.extras import importing

compress, decompress = native.compress, native.decompress

MOST_PIXELS = 65_500  # along either side, in libjpeg
_LEAST_GREY_WIDTH = 5  # a shorter last axis is one of channels

ImageShape = tuple[int, int, int]


def image_shape(dtype: np.dtype[Any], shape: tuple[Any, ...]) -> ImageShape | None:
    """The one image that a value makes, with those of any leading axes one above the other."""
    if dtype != np.uint8 or len(shape) < 2 or not all(shape):
        return None
    has_channels = len(shape) > 2 and shape[-1] in (1, 3)
    *heights, width, channels = shape if has_channels else (*shape, 1)
    is_image = (has_channels or width >= _LEAST_GREY_WIDTH) and max(math.prod(heights), width) <= MOST_PIXELS
    return (math.prod(heights), width, channels) if is_image else None


def jpeg_codec(
    shape: tuple[Any, ...], quality: int
) -> tuple[Callable[..., bytes], Callable[..., NDArray[Any]], ImageShape]:
    """As the core takes it. Both calls are compiled code, so no signal handler runs in the middle of a write."""
    with importing("jpeg"):
        import simplejpeg

    image = image_shape(np.dtype(np.uint8), shape)
    assert image is not None
    colours, sampling = ("RGB", "420") if image[2] == 3 else ("GRAY", "Gray")
    encode = functools.partial(
        simplejpeg.encode_jpeg, quality=quality, colorspace=colours, colorsubsampling=sampling, fastdct=False
    )
    return encode, functools.partial(simplejpeg.decode_jpeg, colorspace=colours), image


def packed_size(value: NDArray[Any], quality: int | None) -> int:
    """What a ring would make of it: with a quality JPEG, and else LZ4."""
    if quality is None:
        return len(compress(value.tobytes()))
    encode, _, image = jpeg_codec(value.shape, quality)
    return min(len(encode(np.ascontiguousarray(value).reshape(image))), value.nbytes)
