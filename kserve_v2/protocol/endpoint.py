"""The two paths by which a hosting platform calls one model, without naming it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Endpoint:
    predict_path: str
    health_path: str
    # Empty for the server's only model.
    model: str = ""
    # With a port, that serves these paths alone. With none, they are on the REST port.
    port: int | None = None
    # For a caller who accepts anything. Empty is JSON, or with `line_for_line` the body's own.
    default_accept: str = ""
    # Whether a reply in lines has one for each of the body's, even for those that held no row.
    line_for_line: bool = False
    # The content type of a v2 reply with binary tensors. It gets the parameter json-header-size.
    binary_type: str = "application/octet-stream"
    # Those that would have chosen another model.
    refused_headers: Sequence[str] = ()
