"""Decodes the image files that callers send, within a bound on the memory that they take."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kserve_v2_adapters.common.hints.fields import Field
from kserve_v2_adapters.common.tensors import Array, bad_input

_LARGEST_IMAGES = 6  # A list may hold as many pixels as this many of Pillow's largest.


def read_images(field: Field, files: Array) -> Array:
    from PIL import Image, ImageOps

    with _blaming_the_file(field.name):
        images = [Image.open(io.BytesIO(data)) for data in files.flat]  # only their headers
    sizes = [each.width * each.height for each in images]
    if most := Image.MAX_IMAGE_PIXELS:
        if max(sizes, default=0) > most:
            raise bad_input(field.name, f"an image has more than {most} pixels; send a smaller one")
        if sum(sizes) > (most := most * _LARGEST_IMAGES):
            raise bad_input(field.name, f"the images have more than {most} pixels; send fewer")
    with _blaming_the_file(field.name):
        for image in images:
            if image.format == "EPS":
                raise ValueError("that is a program, which Pillow would run")
            image.load()
            if field.schema.get("upright"):
                ImageOps.exif_transpose(image, in_place=True)
    return np.fromiter(images, object, len(images)).reshape(files.shape)


@contextmanager
def _blaming_the_file(name: str) -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except DecompressionBombError:
        raise bad_input(name, "an image has too many pixels; send a smaller one") from None
    except Exception:  # Each of Pillow's decoders fails in its own way.
        fault = "it is not a readable image; send a whole file, such as a PNG or JPEG"
        raise bad_input(name, fault) from None
