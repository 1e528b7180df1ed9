"""Says what a model takes to a caller who sent it an image that it cannot read."""

import re

from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.specs import Signature

_STARTS = rb"(?:\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*)"
_IMAGE = re.compile(_STARTS, re.S)
_IN_A_FORM = re.compile(rb"--.{0,4096}?\r\n\r\n" + _STARTS, re.S)
_MOST_LISTED = 10


def refuse_image(body: bytes, signature: Signature) -> None:
    """For a body that could not be decoded. It returns if an image is not the cause."""
    takes_bytes = [spec.datatype is Datatype.BYTES for spec in signature.inputs]
    # In a form, the image may be right for one input, and the fault another's.
    if not all(takes_bytes) and (
        _IMAGE.match(body) or (not any(takes_bytes) and _IN_A_FORM.match(body))
    ):
        specs = [f"{quoted(s.name)} ({s.datatype} {list(s.shape)})" for s in signature.inputs]
        takes = ", ".join(specs[:_MOST_LISTED]) + ", ..." * (len(specs) > _MOST_LISTED)
        raise InvalidRequest(
            f"this is an image, but the model takes {takes}; send those values as JSON, "
            "or serve a model with a BYTES input that decodes the image"
        ) from None
