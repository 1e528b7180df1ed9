from harness import MODEL_IMPORTS, tensor

# It reads its file on every call, so it would show a change made under it.
READER = f"""{MODEL_IMPORTS}
class Reader(Model):
    def predict(self, inputs, context):
        return {{"y": inputs["x"] * int((self.path / "factor").read_text())}}
"""
DOUBLE = f"""{MODEL_IMPORTS}
class Double(Model):
    def predict(self, inputs, context):
        return {{"y": inputs["x"] * 2}}
"""


def reader(folder, factor):
    return {f"{folder}/model.py": READER, f"{folder}/factor": str(factor)}


def answer(server, model):
    """The model's answer to 1, or None if there is none."""
    reply = server.post(model, tensor("x", "INT32", [1]))
    return reply.data["y"][0] if reply.status == 200 else None


def copies(downloads):
    return list(downloads.glob("*kserve-v2-models-*"))
