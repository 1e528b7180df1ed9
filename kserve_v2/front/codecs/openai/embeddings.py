"""`/v1/embeddings`."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from kserve_v2.front.codecs.codec import JSON, Addressed, Encode, Encoded
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.front.codecs.json_writer import in_blocks, write_json
from kserve_v2.front.codecs.openai.fields import Fields, rows_of, tokens_in
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import InvalidRequest
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target


def read_embeddings(body: bytes, headers: Mapping[bytes, bytes]) -> Addressed:
    fields = Fields(parse_object(body))
    texts = fields.take_texts("input")
    as_base64 = fields.take_choice("encoding_format", "float", "base64") == "base64"
    dimensions = fields.take("dimensions", int, None)

    def decode(target: Target) -> tuple[InferRequest, Encode]:
        [name] = fields.check_task(target, "embed").inputs
        return fields.request(target, {name: texts}, ("embedding", "prompt_tokens"), {}), encode

    def encode(response: InferResponse) -> Encoded:
        vectors = rows_of(response, "embedding", len(texts), one_each=False)
        if dimensions is not None and dimensions != vectors.shape[1]:
            vectors = _shortened(vectors, dimensions)
        vectors = np.ascontiguousarray(vectors, "<f4")

        def items(rows: slice) -> list[dict[str, Any]]:
            return [
                {"object": "embedding", "index": index, "embedding": spell(vectors[index])}
                for index in range(len(vectors))[rows]
            ]

        tokens = tokens_in(response, "prompt_tokens")
        document = {
            "object": "list",
            "model": fields.asked,
            "data": in_blocks(len(vectors), vectors.size, items),
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        return 200, JSON, write_json(document, "strict")

    def spell(vector: Array) -> Any:
        return base64.b64encode(vector.tobytes()).decode() if as_base64 else vector

    return Addressed(fields.model, decode)


def _shortened(vectors: Array, size: int) -> Array:
    """Their first values, scaled to length 1, as OpenAI gives them."""
    if not 0 < size <= vectors.shape[1]:
        raise InvalidRequest(f'"dimensions" must be from 1 to {vectors.shape[1]}, got {size}')
    lengths = np.linalg.norm(vectors[:, :size], axis=1, keepdims=True)
    return np.asarray(vectors[:, :size] / np.maximum(lengths, 1e-12))
