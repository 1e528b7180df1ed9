"""The models that the console's tests look at."""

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


def write_models(folder):
    for name, source in SOURCES.items():
        write_model(folder / name, source, 'isolation = "thread"')  # They start sooner.
    return folder
