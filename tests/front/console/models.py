"""The models that the console's tests look at."""

import io

from PIL import Image

from harness import write_model

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = MARKUP + " '\"$(id)&#%"

SOURCES = {
    "ids": """
        class Ids(Model):
            inputs = [TensorSpec("x", "UINT64", [-1]), TensorSpec("f", "FP32", [1], optional=True)]
            outputs = [TensorSpec("y", "UINT64", [-1])]
            request_parameters = {"less": 0, "most": 2**64 - 1, "<b>note</b>": str}
            example = {"x": np.array([2**64 - 1, 2**53 + 1], np.uint64)}

            def predict(self, inputs, context):
                return {"y": inputs["x"] - np.uint64(context.parameters.get("less", 0))}
        """,
    "image": """
        class Image(Model):
            inputs = [TensorSpec("x", "FP32", [-1, 3, 224, 224])]
            outputs = [TensorSpec("sum", "FP32", [-1]), TensorSpec("y", "FP32", [-1, 3, 224, 224])]
            max_batch_size = 8

            def predict(self, inputs, context):
                return {"sum": inputs["x"].sum(axis=(1, 2, 3)), "y": inputs["x"]}
        """,
    "size": """
        class Size(Model):
            inputs = [TensorSpec("file", "BYTES", [-1]), TensorSpec("times", "INT32", [1])]
            outputs = [TensorSpec("size", "INT64", [-1])]

            def predict(self, inputs, context):
                return {"size": np.array([len(each) for each in inputs["file"]]) * inputs["times"]}
        """,
    "area": """
        class Area(Model):
            inputs = [TensorSpec("width", "FP64", [-1]), TensorSpec("height", "FP64", [-1])]
            outputs = [TensorSpec("area", "FP64", [-1])]
            max_batch_size = 16

            def predict(self, inputs, context):
                return {"area": inputs["width"] * inputs["height"]}
        """,
    "words": """
        class Words(Model):
            inputs = [TensorSpec("text", "BYTES", [1], text=True)]
            outputs = [TensorSpec("word", "BYTES", [1])]

            def predict(self, inputs, context):
                for word in inputs["text"][0].split():
                    if word == "fail":
                        raise InvalidRequest("a forbidden word")
                    yield {"word": np.array([word.upper()], object)}
        """,
    "total": """
        class Total(Model):
            inputs = [TensorSpec("x", "INT64", [1])]
            outputs = [TensorSpec("total", "INT64", [1])]
            sequences = True

            def predict(self, inputs, context):
                state = context.request.sequence.state
                state["total"] = state.get("total", 0) + inputs["x"]
                return {"total": state["total"]}
        """,
    "noise": """
        class Noise(Model):
            inputs = [TensorSpec("size", "INT32", [1, 1])]
            outputs = [TensorSpec("noise", "BYTES", [1])]

            def predict(self, inputs, context):
                return {"noise": np.array([bytes([255] * inputs["size"].item())], object)}
        """,
    "grade": """
        class Grade(Model):
            inputs = [TensorSpec("x", "FP32", [-1, 4])]
            outputs = [
                TensorSpec("predict", "BYTES", [-1]),
                TensorSpec("predict_proba", "FP32", [-1, 2], default=False, columns=["no", "yes"]),
            ]
            request_parameters = {"threshold": 0.5, "shout": False}

            def predict(self, inputs, context):
                high = inputs["x"][:, 0] / inputs["x"].sum(axis=1)
                names = np.where(high > context.parameters["threshold"], "high", "low")
                names = np.char.upper(names) if context.parameters["shout"] else names
                return {"predict": names, "predict_proba": np.stack([1 - high, high], 1)}
        """,
    "count": """
        class Count(Model):
            inputs = outputs = [TensorSpec("n", "INT32", [1])]

            def predict(self, inputs, context):
                for n in range(inputs["n"].item()):
                    yield {"n": np.array([n])}
        """,
    "anything": """
        class Anything(Model):
            def predict(self, inputs, context):
                return inputs
        """,
    HOSTILE: f"""
        class Hostile(Model):
            inputs = [TensorSpec({HOSTILE!r}, "BYTES", [1])]
            outputs = [TensorSpec({HOSTILE!r}, "BYTES", [1])]
            example = {{{HOSTILE!r}: np.array([{HOSTILE.encode()!r}], object)}}

            def predict(self, inputs, context):
                return inputs
        """,
    "broken": f"raise RuntimeError({'no weights ' + MARKUP!r})",
}


TASKS = {
    "talker": """
        import json, time

        class Talker(Model):
            inputs = [
                TensorSpec("input", "BYTES", [-1]),  # as in Hugging Face's models
                TensorSpec("text_input", "BYTES", [-1], text=True, optional=True),
                TensorSpec("messages", "BYTES", [1], json=True, optional=True),
            ]
            outputs = [
                TensorSpec("text_output", "BYTES", [-1]),
                TensorSpec("finish_reason", "BYTES", [-1], default=False),
            ]
            request_parameters = {"ending": "."}
            check_inputs = False

            def predict(self, inputs, context):
                prompt = [{"role": "prompt", "content": t} for t in inputs.get("text_input", ())]
                messages = prompt or json.loads(inputs["messages"][0])
                if messages[-1]["content"] == "fail":
                    raise InvalidRequest("a forbidden word")
                for piece in *(f"{m['role']} " for m in messages), messages[-1]["content"]:
                    yield {"text_output": [piece]}
                while messages[-1]["content"] == "go on" and not context.request.cancelled:
                    time.sleep(0.01)
                yield {"text_output": [context.parameters["ending"]], "finish_reason": ["length"]}
        """,
    "ranker": """
        class Ranker(Model):
            inputs = [TensorSpec(name, "BYTES", [-1], text=True) for name in ("query", "document")]
            outputs = [
                TensorSpec("words", "INT64", [-1]),
                TensorSpec("score", "FP32", [-1], default=False),
            ]
            max_batch_size = 8

            def predict(self, inputs, context):
                pairs = zip(inputs["query"], inputs["document"], strict=True)
                scores = [text.count(query) / 4 for query, text in pairs]
                return {"score": scores, "words": [len(t.split()) for t in inputs["document"]]}
        """,
    "namer": """
        import json

        class Namer(Model):
            inputs = [TensorSpec("image", "BYTES", [-1])]
            outputs = [TensorSpec("labels", "BYTES", [-1])]
            example = {"image": [PNG]}

            def predict(self, inputs, context):
                found = [
                    [{"label": f"{size} bytes", "score": 0.75}, {"label": MARKUP, "score": 0.25}]
                    for size in map(len, inputs["image"])
                ]
                return {"labels": list(map(json.dumps, found))}
        """,
    "finder": """
        class Finder(Model):
            inputs = [TensorSpec("image", "BYTES", [-1])]
            outputs = [TensorSpec("objects", "BYTES", [-1])]

            def predict(self, inputs, context):
                box = '{"xmin": 100, "ymin": 25, "xmax": 200, "ymax": 75}'
                return {"objects": ['[{"label": "cat", "score": 0.9, "box": %s}]' % box]}
        """,
}

FUNCTIONS = {
    "mood": """
        from dataclasses import dataclass
        from typing import Annotated, Literal
        from pydantic import Field

        @dataclass
        class Author:
            name: str
            age: int

        @dataclass
        class Mood:
            scores: dict[str, float]
            seen: str

        def predict(
            text: Annotated[str, Field(description="What was <b>said</b>")],
            author: Author,
            tone: Literal["plain", "warm"] = "warm",
            top_k: Annotated[int, Field(ge=1)] = 3,
            loud: bool = False,
            tags: list[str] = [],
            weight: float | None = None,
            spans: list[list[int]] = [[1], [2, 3]],
        ) -> Mood:
            seen = repr([text, author.name, tone, top_k, loud, tags, weight])
            return Mood({"sad": 0.25, "glad": 0.75}, seen)
        """,
    "halve": """
        from PIL import Image

        def predict(photo: Image.Image, by: int = 2) -> Image.Image:
            return photo.reduce(by)
        """,
    "sides": """
        from collections.abc import Iterator
        from PIL import Image

        def predict(photo: Image.Image) -> Iterator[int]:
            yield from photo.size
        """,
}
ALL = SOURCES | TASKS | FUNCTIONS


def png(width, height):
    file = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(file, "PNG")
    return file.getvalue()


def write_models(folder):
    for name, source in ALL.items():
        source = source.replace("MARKUP", repr(MARKUP)).replace("PNG", repr(png(40, 30)))
        write_model(folder / name, source, 'isolation = "thread"')  # They start sooner.
    return folder
