"""`/v1/audio/transcriptions`."""

from collections.abc import Mapping
from typing import Any

import orjson

from kserve_v2.front.codecs.codec import JSON, Addressed, Encode, Encoded
from kserve_v2.front.codecs.openai.fields import Fields, rows_of
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.forms import media_type, read_multipart
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target

_TEXT = b"content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\n"
_NEUTRAL = {
    "chunking_strategy": ["auto"],
    "stream": ["false"],
    "temperature": ["0", "0.0"],
    "timestamp_granularities[]": ["segment"],
}


def read_transcription(body: bytes, headers: Mapping[bytes, bytes]) -> Addressed:
    sound, fields = _read_form(body, headers.get(b"content-type", b"").decode("latin-1"))
    form = fields.take_choice("response_format", "json", "text", "verbose_json", "srt", "vtt")
    outputs = ("text", "duration", *["segments"] * (form not in ("json", "text")))

    def decode(target: Target) -> tuple[InferRequest, Encode]:
        fields.check_task(target, "transcribe")
        if "segments" in outputs and "segments" not in target.signature.outputs_by_name:
            raise InvalidRequest(
                f'model {quoted(fields.model)} gives no times; set "response_format" to "json"'
            )
        return fields.request(target, {"audio": [sound]}, outputs, _NEUTRAL), encode

    def encode(response: InferResponse) -> Encoded:
        text = rows_of(response, "text", 1).item()
        if form == "text":
            return 200, _TEXT, text + b"\n"
        document: dict[str, Any] = {"text": text.decode(errors="replace")}
        if "duration" in (response.outputs or {}):
            seconds = rows_of(response, "duration", 1).item()
            document |= {"duration": seconds, "usage": {"type": "duration", "seconds": seconds}}
        if form != "json":
            segments = orjson.loads(rows_of(response, "segments", 1).item())
            if form != "verbose_json":
                return 200, _TEXT, _subtitles(segments, form).encode()
            document["segments"] = [{"id": id, **each} for id, each in enumerate(segments)]
        return 200, JSON, orjson.dumps(document)

    return Addressed(fields.model, decode)


def _read_form(body: bytes, content_type: str) -> tuple[bytes, Fields]:
    if media_type(content_type)[0] != "multipart/form-data":
        raise InvalidRequest('send multipart/form-data, with the fields "file" and "model"')
    given: dict[str, bytes] = {}
    for field in read_multipart(body, content_type):
        if given.setdefault(field.name, field.content) != field.content:
            raise InvalidRequest(f"{quoted(field.name)} has several values; send one")
    if not (sound := given.pop("file", b"")):
        raise InvalidRequest('"file" is missing or empty; send a sound file')
    try:
        return sound, Fields({name: value.decode() or None for name, value in given.items()})
    except UnicodeDecodeError:
        raise InvalidRequest('each field but "file" must be UTF-8 text') from None


def _subtitles(segments: list[dict[str, Any]], form: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(seconds * 1000), 60_000)
        point = "," if form == "srt" else "."
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{point}{ms % 1000:03}"

    cues = [
        f"{number}\n{clock(each['start'])} --> {clock(each['end'])}\n"
        f"{' '.join(each['text'].split())}\n\n"
        for number, each in enumerate(segments, 1)
    ]
    return "WEBVTT\n\n" * (form == "vtt") + "".join(cues)
