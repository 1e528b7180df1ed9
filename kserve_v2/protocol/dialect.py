"""The points on which servers of this protocol disagree, and their clients depend on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kserve_v2.protocol.errors import E


@dataclass(frozen=True)
class Dialect:
    """How a model answers. Its layout chooses; the defaults are our own."""

    # "strict": null and "Infinity"; "tokens": bare NaN and Infinity; "null": null for all.
    non_finite: Literal["strict", "tokens", "null"] = "strict"
    # Whether gRPC replies are raw even when the request was typed.
    always_raw: bool = False
    # Whether a part batch always waits out max_delay_ms, and not only while company is likely.
    fixed_delay: bool = False
    # How far a stream may run ahead of its reader, for models that do not expect to be paused.
    stream_buffer_bytes: int = 0
    # Whether a request with no id gets a UUID.
    make_id: bool = False
    # Whether ModelStreamInfer sends bare responses, and ends with a status on an error.
    bare_stream_replies: bool = False
    # Whether parameters may be lists and objects, and none of a request's is reserved.
    free_parameters: bool = False
    # Whether a shape may hold -1, and that of a BYTES tensor need not match its elements.
    loose_shapes: bool = False
    # The `content_type` parameter that tells the model its inputs are a table's columns.
    columns_content_type: str = ""
    # Whether it has the `model_infer_request_*` metrics.
    request_metrics: bool = False
    # Whether a model's failure is a 400 when it is a stream's first event, and not a 500.
    failed_stream_is_400: bool = False
    # With a type, a v1 call may be a CloudEvent, and is answered by one of this type and source.
    event_type: str = ""
    event_source: str = ""
    # Whether that event also has the other attributes of the caller's.
    event_keeps_attributes: bool = False
    # Whether v1 calls come to `execute` unread, as calls to the model's own routes do.
    unread_v1: bool = False
    # Whether its own routes are off while another model declares the same ones.
    exclusive_routes: bool = False
    # From an error's kind and facts, the words that go before our message; empty for none.
    error_phrase: Callable[[str, Mapping[str, Any]], str] | None = None
    # Whether the bounds of a model's own histograms are written as "1", and not "1.0".
    short_bounds: bool = False
    # Whether v1's `inputs` holds whole tensors, and is answered by `outputs`.
    v1_columns: bool = False
    # Whether v1's readiness reply also has `model_version_status`.
    v1_version_status: bool = False
    # Whether `:explain`, v2's infer and gRPC's ModelInfer come unread too, and go back as they are.
    unread_infer: bool = False


def phrased(error: E, dialect: Dialect, model: str) -> E:
    """Puts the dialect's phrase before the error's message, once."""
    if dialect.error_phrase and error._fault:
        (kind, facts), error._fault = error._fault, None
        if phrase := dialect.error_phrase(kind, {"model": model, **facts}):
            error.args = (f"{phrase}{'' if phrase.endswith('.') else ';'} {error}",)
    return error
