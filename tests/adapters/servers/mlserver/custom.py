"""Lays out the custom runtimes as MLServer's model folders."""

import json
import shutil
from pathlib import Path

from harness import tensor

RUNTIMES = Path(__file__).parent / "custom_runtimes"
_WHEN = {
    "name": "when",
    "datatype": "BYTES",
    "shape": [-1],
    "parameters": {"content_type": "datetime"},
}
SETTINGS = {
    "typed": {"implementation": "typed.Typed", "parameters": {"extra": {"scale": 2}}},
    "content": {
        "implementation": "content.Content",
        "platform": "codecs",
        "inputs": [_WHEN],
        "parameters": {"version": "v1"},
    },
    "by-hand": {"implementation": "by-hand.ByHand"},
    "words": {"implementation": "words.Words"},
    "batched": {
        "implementation": "batched.Batched",
        "max_batch_size": 64,
        "max_batch_time": 0.001,
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [3]}],  # wrong, as they often are
    },
    "unready": {"implementation": "unready.Unready"},
}


def lay_out(root, *names):
    for name in names:
        (folder := root / name).mkdir()
        shutil.copy(RUNTIMES / f"{name}.py", folder)
        (folder / "model-settings.json").write_text(json.dumps({"name": name, **SETTINGS[name]}))
        (folder / "greeting.txt").write_text("hello")
    return root


def tagged(content_type, *arguments):
    return tensor(*arguments) | {"parameters": {"content_type": content_type}}


def body(*inputs, **parameters):
    return {"inputs": list(inputs), "parameters": parameters}


def text(words):
    return body(tagged("str", "prompt", "BYTES", [words]))
