"""The OpenAI routes, for models of a user's own. The Hugging Face adapter's tests use real ones."""

import gzip
import json
import re

import cohere
import numpy as np
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import ROOT, serve, write_model
from kserve_v2.front.codecs.openai.choices import Choices
from kserve_v2.protocol.messages import InferResponse

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI says so of completions.
KEY = {"authorization": "Bearer secret"}
CHAT = [{"role": "user", "content": "one two three"}]
MODELS = {
    "overlap": """
        class Overlap(Model):
            inputs = [TensorSpec(name, "BYTES", [-1, 1]) for name in ("query", "document")]
            outputs = [TensorSpec("score", "FP32", [-1, 1])]
            max_batch_size = 2

            def predict(self, inputs, context):
                pairs = zip(inputs["query"].flat, inputs["document"].flat)
                shared = [[len(set(q.split()) & set(d.split()))] for q, d in pairs]
                return {"score": np.array(shared, "f4")}
        """,
    "shout": """
        class Shout(Model):
            inputs = [TensorSpec("text_input", "BYTES", [-1], text=True)]
            outputs = [TensorSpec("text_output", "BYTES", [-1])]
            request_parameters = {"stop": "", "max_tokens": int}

            def predict(self, inputs, context):
                for turn in ("early", "late"):
                    if turn in inputs["text_input"]:
                        raise InvalidRequest(f"it failed {turn}")
                    yield {"text_output": [text.upper() for text in inputs["text_input"]]}
                told = "{stop}{max_tokens}".format(**context.parameters)
                yield {"text_output": [told] * len(inputs["text_input"])}
        """,
    "hear": """
        class Hear(Model):
            inputs = [TensorSpec("audio", "BYTES", [-1])]
            outputs = [TensorSpec(name, "BYTES", [-1]) for name in ("text", "segments")]

            def predict(self, inputs, context):
                segments = '[{"start": 0.5, "end": 3661.25, "text": " Hello"}]'
                return {"text": [inputs["audio"][0].hex()], "segments": [segments]}
        """,
    "own": """
        class Own(Model):
            http_routes = [("POST", "/openai/v1/rerank")]

            def execute(self, requests):
                requests[0].send({"body": [b"mine"]})
        """,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, page = tmp_path_factory.mktemp("openai"), (ROOT / "docs/reference/openai.md").read_text()
    for source in re.findall(r"```python\n(.*?)```", page, re.S):
        MODELS[re.search(r"class (\w+)", source)[1].lower()] = source
    for name, source in MODELS.items():
        write_model(root / name, source, 'isolation = "thread"')
    with serve(root, env={"KSERVE_V2_API_KEY": "secret"}) as server:
        yield server


@pytest.fixture(scope="module", params=["/v1", "/openai/v1"])
def client(server, request):
    with openai.OpenAI(base_url=f"http://{server.http}{request.param}", api_key="secret") as client:
        yield client


def test_models_are_listed_with_their_tasks(server, client):
    assert [each.id for each in client.models.list()] == sorted(MODELS)
    assert client.models.retrieve("vowels").id == "vowels"
    tasks = [server.request("GET", f"/v2/models/{n}", None, KEY).json.get("task") for n in MODELS]
    assert tasks == ["rerank", "generate", "transcribe", None, "embed", "generate"]


@pytest.mark.parametrize("more", [{}, {"encoding_format": "float", "user": "me"}])
def test_embeddings(client, more):
    reply = client.embeddings.create(model="acme/vowels", input=["a née", "you"] * 1024, **more)
    assert [each.embedding for each in reply.data] == [[1, 1, 0, 0, 0], [0, 0, 0, 1, 1]] * 1024
    assert [each.index for each in reply.data] == list(range(2048))
    [short] = client.embeddings.create(model="vowels", input="aaaeeeeu", dimensions=2, **more).data
    assert short.embedding == pytest.approx([0.6, 0.8])


def test_a_compressed_body_names_its_model_too(server):
    body, headers = b'{"model": "vowels", "input": "a"}', KEY | {"content-encoding": "gzip"}
    reply = server.request("POST", "/v1/embeddings", gzip.compress(body), headers)
    assert reply.json["data"][0]["embedding"] == [1, 0, 0, 0, 0]
    assert "gzip" in server.request("POST", "/v1/embeddings", body, headers).error["message"]


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_rerank_gives_the_best_first(server, kind):
    client = kind("secret", base_url=f"http://{server.http}")
    reply = client.rerank(model="overlap", query="a b", documents=["a", "", "b a", "b"], top_n=3)
    assert [(r.index, r.relevance_score) for r in reply.results] == [(2, 2), (0, 1), (3, 1)]


def test_a_models_own_route_stays_its_own(server):
    assert server.request("POST", "/openai/v1/rerank", "any body", KEY).body == b"mine"


def test_a_chat_is_joined_or_streamed(client):
    parts = [{"role": "developer", "content": [{"type": "text", "text": "word " * 100}]}]
    neutral = {"n": 1, "top_p": 1.0, "tools": [], "logprobs": False, "seed": None, "stop": []}
    [choice] = client.chat.completions.create(model="parrot", messages=parts, **neutral).choices
    assert (choice.message.content, choice.finish_reason) == ("word " * 100, "stop")
    *chunks, last = client.chat.completions.create(
        model="parrot",
        messages=CHAT,
        max_completion_tokens=2,
        stream=True,
        stream_options={"include_usage": True},
    )
    news = [(c.delta.role, c.delta.content, c.finish_reason) for e in chunks for c in e.choices]
    assert news == [("assistant", "one ", None), (None, "two ", None), (None, "", "stop")]
    assert last.choices == [] and last.usage.total_tokens == 0


def test_each_prompt_has_its_choice(client):
    reply = client.completions.create(model="shout", prompt=["a", "b"], stop="\n")
    assert [each.text for each in reply.choices] == ['AA["\\n"]16', 'BB["\\n"]16']


@pytest.mark.parametrize(("turn", "kind"), [("early", "BadRequestError"), ("late", "APIError")])
def test_a_stream_that_fails_says_why(client, turn, kind):
    with pytest.raises(getattr(openai, kind)) as failure:
        list(client.completions.create(model="shout", prompt=turn, stream=True))
    assert failure.value.body["message"] == f"it failed {turn}"


def test_transcriptions_in_each_form(client):
    def hear(form, **more):
        create = client.audio.transcriptions.create
        return create(model="hear", file=b"\xff\r\n", response_format=form, **more)

    assert (hear("json", temperature=0).text, hear("text")) == ("ff0d0a", "ff0d0a\n")
    assert hear("verbose_json").segments[0].end == 3661.25
    assert hear("srt") == "1\n00:00:00,500 --> 01:01:01,250\nHello\n\n"
    assert hear("vtt") == "WEBVTT\n\n1\n00:00:00.500 --> 01:01:01.250\nHello\n\n"
    with pytest.raises(openai.BadRequestError, match="language"):
        hear("json", language="fr")


GOOD = {
    "embeddings": {"model": "vowels", "input": "a"},
    "rerank": {"model": "overlap", "query": "a", "documents": ["a"]},
    "chat/completions": {"model": "parrot", "messages": CHAT},
    "completions": {"model": "shout", "prompt": "a"},
}


@pytest.mark.parametrize(
    ("route", "change", "words"),
    [
        ("embeddings", {"model": None}, '"model" is missing'),
        ("embeddings", {"model": "parrot"}, 'cannot embed, as its task is "generate"'),
        ("embeddings", {"input": []}, "has 0 items"),
        ("embeddings", {"input": ["a"] * 2049}, "from 1 to 2048"),
        ("embeddings", {"input": ["a", ""]}, "item 1 is empty"),
        ("embeddings", {"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ("embeddings", {"dimensions": 6}, "from 1 to 5"),
        ("rerank", {"documents": [{"title": "a"}]}, "item 0 must be text"),
        ("rerank", {"query": "a" * 9000, "documents": ["a"] * 2000}, "may have 8388 bytes"),
        ("rerank", {"max_chunks_per_doc": 3}, '"max_chunks_per_doc" set to 3 is not supported'),
        ("chat/completions", {"n": 2}, '"n" set to 2'),
        ("chat/completions", {"tools": [{"type": "function"}]}, '"tools"'),
        ("chat/completions", {"max_tokens": 1, "max_completion_tokens": 2}, "differ"),
        ("chat/completions", {"max_tokens": "few"}, "whole number"),
        ("chat/completions", {"messages": [{"role": "tool", "content": "a"}]}, '"role"'),
        ("chat/completions", {"messages": [CHAT[0] | {"tool_calls": [1]}]}, '"tool_calls"'),
        ("chat/completions", {"messages": [CHAT[0] | {"content": [{"type": "file"}]}]}, "parts"),
        ("chat/completions", {"model": "shout"}, "call /v1/completions"),
        ("completions", {"logprobs": 0}, '"logprobs" set to 0'),
        ("completions", {"model": "own"}, "show no task"),
    ],
)
def test_a_bad_request_is_told_why(server, route, change, words):
    reply = server.request("POST", f"/v1/{route}", GOOD[route] | change, KEY)
    assert (reply.status, reply.error["type"]) == (400, "invalid_request_error")
    assert words in reply.error["message"]


def test_the_servers_own_refusals_have_the_same_form(server):
    for body, headers, status in [({"model": "x", "input": "a"}, KEY, 404), ({}, {}, 401)]:
        reply = server.request("POST", "/v1/embeddings", body, headers)
        assert (reply.status, reply.error["code"]) == (status, str(status))


SCALARS = st.none() | st.booleans() | st.integers() | st.sampled_from(["", "user", "text", "é"])
KEYS = st.sampled_from(["role", "content", "type", "text", "include_usage"])
VALUES = st.recursive(SCALARS, lambda each: st.lists(each) | st.dictionaries(KEYS, each))
FIELDS = "model input dimensions query documents top_n messages prompt stop stream stream_options n"


@given(st.sampled_from(sorted(GOOD)), st.sampled_from(FIELDS.split()), VALUES)
def test_no_value_of_a_field_is_the_servers_fault(server, route, field, value):
    reply = server.request("POST", f"/v1/{route}", GOOD[route] | {field: value}, KEY)
    assert reply.status in (200, 400, 404)


PIECES = st.text('a\n"é', max_size=3)


@given(st.lists(st.tuples(PIECES, PIECES)))
def test_events_add_up_to_the_whole_reply(pieces):
    outputs = [{"text_output": np.array([t.encode() for t in each], object)} for each in pieces]
    replies = [InferResponse(each, {}, {}, each is None) for each in [*outputs, None]]
    gathered, streamed = Choices("m", 2, False, False), Choices("m", 2, False, False)
    whole = json.loads([gathered.as_whole(each) for each in replies][-1][2])
    *events, done, _ = b"".join(streamed.as_events(each)[2] for each in replies).split(b"\n\n")
    assert done == b"data: [DONE]"
    chunks = [json.loads(each.removeprefix(b"data: "))["choices"][0] for each in events]
    for index, choice in enumerate(whole["choices"]):
        own = [each for each in chunks if each["index"] == index]
        assert choice["text"] == "".join(each["text"] for each in own)
        assert choice["text"] == "".join(each[index] for each in pieces)
        assert [each["finish_reason"] for each in own] == [None] * (len(own) - 1) + ["stop"]
