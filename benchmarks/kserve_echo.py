"""The runner's echo models on KServe's ModelServer. Run it in KServe's environment, on a folder
that `kserve-v2 conformance --write-models DIR --layout mlserver` wrote."""

import argparse
import json
from pathlib import Path
from typing import Any

import grpc.aio
import uvicorn
from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer, model_server
from kserve.errors import InvalidInput
from kserve.utils.utils import generate_uuid


class Echo(Model):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings["name"])
        self.settings = settings
        self.ready = True

    def get_input_types(self) -> list[dict[str, Any]]:
        return self.settings["inputs"]

    def get_output_types(self) -> list[dict[str, Any]]:
        return self.settings["outputs"]

    def predict(self, payload: InferRequest, headers: Any = None) -> InferResponse:
        """Does what the MLServer model does, so that the two servers get the same help."""
        if not payload.inputs:
            raise InvalidInput("there are no inputs")
        outputs = [echo(each, payload) for each in payload.inputs]
        wanted = {each.name for each in payload.request_outputs or outputs}
        if unknown := wanted - {each.name for each in outputs}:
            raise InvalidInput(f"unknown outputs: {sorted(unknown)}")
        return InferResponse(
            response_id=payload.id or generate_uuid(),
            model_name=self.name,
            infer_outputs=[each for each in outputs if each.name in wanted],
            use_binary_outputs=payload.use_binary_outputs,
            requested_outputs=payload.request_outputs,
        )


def echo(tensor: Any, payload: InferRequest) -> InferOutput:
    array = tensor.as_numpy()
    output = InferOutput(tensor.name.replace("in", "out"), list(array.shape), tensor.datatype)
    # KServe's other form takes BYTES for text, which gRPC's need not be.
    output.set_data_from_numpy(array, binary_data=payload.use_binary_outputs or payload.from_grpc)
    return output


def listen_on_loopback_only() -> None:
    """KServe listens on every interface, and has no setting for it."""
    configure, make_server = uvicorn.Config, grpc.aio.server

    def grpc_server(*arguments: Any, **keywords: Any) -> grpc.aio.Server:
        server = make_server(*arguments, **keywords)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "127.0.0.1"))
        return server

    uvicorn.Config = lambda app, **keywords: configure(app, **keywords | {"host": "127.0.0.1"})
    grpc.aio.server = grpc_server


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, parents=[model_server.parser])
    parser.add_argument("models", type=Path)
    files = sorted(parser.parse_args().models.glob("*/model-settings.json"))
    listen_on_loopback_only()
    ModelServer().start([Echo(json.loads(file.read_text())) for file in files])
