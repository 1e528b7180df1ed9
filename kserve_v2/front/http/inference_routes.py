"""The routes that call a model. Each is a path and a codec; all else is the same for all."""

from dataclasses import dataclass

from kserve_v2.front.codecs.call_options import with_options
from kserve_v2.front.codecs.codec import Decode, Read
from kserve_v2.front.codecs.generate import decode_generate
from kserve_v2.front.codecs.openai.completions import read_chat, read_completion
from kserve_v2.front.codecs.openai.embeddings import read_embeddings
from kserve_v2.front.codecs.openai.rerank import read_rerank
from kserve_v2.front.codecs.openai.transcriptions import read_transcription
from kserve_v2.front.codecs.predictions import decode_prediction
from kserve_v2.front.codecs.unread import pass_unread
from kserve_v2.front.codecs.v1 import decode_invocation, decode_v1
from kserve_v2.front.codecs.v1_route import by_dialect, explain_by_dialect
from kserve_v2.front.codecs.v2_requests import decode_request


@dataclass(frozen=True)
class InferenceRoute:
    name: str
    paths: tuple[str, ...]
    decode: Decode
    methods: tuple[str, ...] = ("POST",)
    can_stream: bool = False  # whether it takes models that stream
    as_events: bool = False  # whether it sends each reply as an event, or takes exactly one
    inline_bytes: int = 8 << 10  # A larger body is decoded off the event loop.
    read: Read | None = None  # in place of `decode`, on OpenAI's routes, whose bodies name a model
    # For OpenAPI, as in `routing.Operation`:
    body: str = ""
    reply: str = "events"
    description: str = ""


def _v2(ending: str) -> tuple[str, ...]:
    return "/v2/models/{name}" + ending, "/v2/models/{name}/versions/{version}" + ending


def _openai(ending: str, read: Read, body: str, *more_paths: str) -> InferenceRoute:
    """KServe has these under /openai."""
    paths = f"/v1/{ending}", f"/openai/v1/{ending}", *more_paths
    name = ending.replace("/", "_")
    return InferenceRoute(
        name, paths, pass_unread, can_stream=True, read=read, body=body, reply="OpenAIReply"
    )


PREDICTIONS = InferenceRoute(
    "predictions",
    ("/predictions/{name}", "/predictions/{name}/{version}"),
    with_options(decode_prediction),
    methods=("POST", "PUT"),
    reply="Outputs",
    description="Files, form fields, plain JSON, CSV or bare bytes. The reply is by output name.",
)
# MLflow's route names no model, so the app finds it.
INVOCATIONS = InferenceRoute("invocations", (), with_options(decode_invocation))
# For the paths that a model declares, and for /predictions if the model reads that itself.
UNREAD = InferenceRoute("unread", (), pass_unread, can_stream=True, inline_bytes=1 << 62)

ROUTES = (
    InferenceRoute(
        "infer",
        _v2("/infer"),
        decode_request,
        inline_bytes=4 << 20,
        body="InferenceRequest",
        reply="InferenceResponse",
        description="Tensors may also be binary: see the header Inference-Header-Content-Length.",
    ),
    InferenceRoute(
        "generate",
        _v2("/generate"),
        with_options(decode_generate),
        can_stream=True,
        body="GenerateRequest",
        reply="GenerateResponse",
    ),
    *(
        InferenceRoute(
            "generate_stream", _v2(end), decode, can_stream=True, as_events=True, body=body
        )
        for end, decode, body in (
            ("/infer_stream", decode_generate, "InferenceRequest"),
            ("/generate_stream", with_options(decode_generate, as_events=True), "GenerateRequest"),
        )
    ),
    InferenceRoute(
        "predict",
        ("/v1/models/{name}/versions/{version}:predict", "/v1/models/{name}:predict"),
        by_dialect(with_options(decode_v1)),
        body="Instances",
        reply="Predictions",
    ),
    InferenceRoute(
        "explain",
        ("/v1/models/{name}/versions/{version}:explain", "/v1/models/{name}:explain"),
        explain_by_dialect(with_options(decode_v1, explains=True)),
        body="Instances",
        reply="Explanations",
        description="For a model that has the output `contributions`.",
    ),
    PREDICTIONS,
    _openai("embeddings", read_embeddings, "EmbeddingsRequest"),
    _openai("rerank", read_rerank, "RerankRequest", "/v2/rerank"),
    _openai("chat/completions", read_chat, "ChatRequest"),
    _openai("completions", read_completion, "CompletionRequest"),
    _openai("audio/transcriptions", read_transcription, ""),
)
