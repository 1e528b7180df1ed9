"""Decodes a caller's image or sound file. A pipeline would fetch or open a string given to it."""

import re
from io import BytesIO
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest
from kserve_v2_adapters.common.tensors import Array, Tensors, bad_input, listed

_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_MOST_ASPECT = 100  # A processor enlarges the short side to a fixed size, and the long one with it.
_MOST_RATE, _BLOCK_SAMPLES, _LEAST_SECONDS = 384_000, 1 << 16, 0.1
# In libsndfile's notes. A whole WAV file that was written to a pipe claims about 2 or 4 GiB.
_CUT_SHORT = re.compile(r"^data : \d{1,9} \(should be|end-of-stream bit.\nOgg: Junk", re.M)
_MP3_LENGTH = re.compile(rb"(Xing|Info)\0\0\0")  # Without this header, its length is a guess.
_MP3_FRAME = 1152
_AS_BYTES = "send the file's own bytes, not a URL, a path or base64 text"


def files_in(inputs: Tensors) -> tuple[str, list[bytes]]:
    """The only input's name, which may be any, and its files."""
    if len(inputs) != 1:
        raise InvalidRequest(f"the model takes one input of files; got {listed(inputs)}")
    [(name, array)] = inputs.items()
    if not array.dtype.hasobject or not array.size or array.shape[1:] not in ((), (1,)):
        got = f"{Datatype.of(array.dtype)} {list(array.shape)}"
        raise bad_input(name, f"the model takes files as BYTES of shape [N], got {got}")
    return name, array.ravel().tolist()


def decode_image(name: str, file: bytes, most_pixels: int) -> Any:
    """Upright, and in RGB."""
    from PIL import Image, ImageOps

    too_large = bad_input(name, f"the image has more than {most_pixels} pixels; shrink it")
    try:
        image = Image.open(BytesIO(file), formats=_IMAGE_FORMATS)
        if image.width * image.height > most_pixels:
            raise too_large
        if max(image.size) > _MOST_ASPECT * min(image.size):
            raise bad_input(
                name, f"one side is over {_MOST_ASPECT} times the other; crop the image"
            )
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: with a preview.
            raise bad_input(name, "the image has several frames; send each as its own image")
        return ImageOps.exif_transpose(image).convert("RGB")
    except InvalidRequest:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Pillow's decoders raise many kinds.
        fault = f"it is damaged, or is not one of {', '.join(_IMAGE_FORMATS)}; {_AS_BYTES}"
        raise bad_input(name, fault) from None


def decode_sound(name: str, file: bytes, rate: int, most_seconds: int) -> Array:
    """One channel, at that rate. It is read in blocks, as a small file can hold a long silence."""
    import soundfile
    import soxr

    blocks, frames = [], 0
    try:
        with soundfile.SoundFile(BytesIO(file)) as sound:
            if _CUT_SHORT.search(sound.extra_info) or sound.samplerate > _MOST_RATE:
                raise bad_input(name, f"the file is cut short, or its rate is over {_MOST_RATE} Hz")
            # Else it seeks after each block, and that spoils the MP3 frames which follow.
            sound.seekable = lambda: False
            resampler = soxr.ResampleStream(sound.samplerate, rate, 1)
            size = min(_BLOCK_SAMPLES // sound.channels, sound.samplerate)
            while len(block := sound.read(size, "float32", always_2d=True)):
                if (frames := frames + len(block)) > most_seconds * sound.samplerate:
                    raise bad_input(
                        name, f"the sound is over {most_seconds} seconds long; split it"
                    )
                blocks.append(resampler.resample_chunk(block.mean(axis=1)))
            if (
                sound.format == "MP3"
                and frames < sound.frames - _MP3_FRAME
                and _MP3_LENGTH.search(file)
            ):
                raise bad_input(name, "the file is cut short")
            blocks.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    except soundfile.SoundFileError:
        fault = f"it is damaged, or is not WAV, FLAC, Ogg or MP3; convert it, and {_AS_BYTES}"
        raise bad_input(name, fault) from None
    samples = np.concatenate(blocks)
    if len(samples) < _LEAST_SECONDS * rate or not np.isfinite(samples).all():
        raise bad_input(name, f"send at least {_LEAST_SECONDS} seconds of sound, with no NaN")
    return samples
