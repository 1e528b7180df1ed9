"""`/v1/rerank`, as the clients of Cohere, Jina and vLLM call it."""

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from kserve_v2.front.codecs.codec import JSON, Addressed, Encode, Encoded
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.front.codecs.json_writer import write_json
from kserve_v2.front.codecs.openai.fields import Fields, check_count, rows_of, tokens_in
from kserve_v2.protocol.errors import InvalidRequest
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target

_NEUTRAL: dict[str, list[Any]] = {"rank_fields": [["text"]], "priority": [0], "raw_scores": [False]}
_MOST_QUERY_BYTES = 16 << 20  # in all its copies: the model gets one for each document


def read_rerank(body: bytes, headers: Mapping[bytes, bytes]) -> Addressed:
    fields = Fields(parse_object(body))
    query, documents = fields.take("query", str).encode(), fields.take("documents", list)
    top_n = fields.take("top_n", int, 0)
    with_documents = fields.take("return_documents", bool, True)
    check_count("documents", documents)
    texts = [_text_of(index, each) for index, each in enumerate(documents)]
    if not query:
        raise InvalidRequest('"query" is empty; send some text')
    if len(query) > (most := _MOST_QUERY_BYTES // len(texts)):
        raise InvalidRequest(f'with {len(texts)} documents, "query" may have {most} bytes')
    if top_n < 0:
        raise InvalidRequest(f'"top_n" must be above 0, or 0 for all; got {top_n}')
    inputs = {"query": [query] * len(texts), "document": [text.encode() for text in texts]}

    def decode(target: Target) -> tuple[InferRequest, Encode]:
        fields.check_task(target, "rerank")
        return fields.request(target, inputs, ("score", "prompt_tokens"), _NEUTRAL), encode

    def encode(response: InferResponse) -> Encoded:
        scores, tokens = (
            rows_of(response, "score", len(texts)),
            tokens_in(response, "prompt_tokens"),
        )
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": texts[index]}} if with_documents else {})
            for index in np.argsort(-scores, kind="stable")[: top_n or None].tolist()
        ]
        document = {
            "id": f"rerank-{uuid.uuid4().hex}",
            "model": fields.asked,
            "results": results,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        return 200, JSON, write_json(document, "strict")

    return Addressed(fields.model, decode)


def _text_of(index: int, document: Any) -> str:
    """An object's other fields are not ranked, by Cohere's rule."""
    text = document.get("text") if type(document) is dict else document
    if type(text) is not str:
        raise InvalidRequest(f'"documents": item {index} must be text, or an object with "text"')
    return text
