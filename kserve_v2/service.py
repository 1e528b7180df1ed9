"""The protocol's calls. Both transports are thin doors onto this."""

from typing import Any, Protocol

import kserve_v2
from kserve_v2.protocol.checks import check_request
from kserve_v2.protocol.errors import Unavailable, Unsupported, quoted
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.repository.catalog import Catalog
from kserve_v2.repository.served import ServedModel, State
from kserve_v2.scheduling.job import Job, Listener


class Caller(Listener, Protocol):
    """A transport's side of one inference."""

    can_stream: bool

    def decode(self, model: ServedModel) -> InferRequest: ...


class Service:
    def __init__(self, catalog: Catalog, max_request_bytes: int) -> None:
        self.catalog = catalog
        self.max_request_bytes = max_request_bytes
        self.stopping = False

    def is_ready(self) -> bool:
        return not self.stopping and all(model.is_ready for model in self.catalog)

    def is_model_ready(self, name: str, version: str) -> bool:
        return self.catalog.find(name, version).is_ready and not self.stopping

    def server_metadata(self) -> dict[str, Any]:
        extensions = ["binary_tensor_data", "parameters"]
        return {"name": "kserve-v2", "version": kserve_v2.__version__, "extensions": extensions}

    def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        model = self.catalog.find(name, version)
        if not model.loaded:
            raise _not_ready(model)
        signature = model.description.signature
        return {
            "name": name,
            "versions": [version] if version else self.catalog.versions(name),
            "platform": signature.platform,
            "inputs": [_tensor_metadata(spec) for spec in signature.inputs],
            "outputs": [_tensor_metadata(spec) for spec in signature.outputs],
        }

    def index(self, only_ready: bool) -> list[dict[str, str]]:
        entries = []
        for model in self.catalog:
            state, reason = model.status
            if state is State.READY or not only_ready:
                entry = {"name": model.name, "version": model.version, "state": state.value}
                entries.append(entry | {"reason": reason} if reason else entry)
        return entries

    def infer(self, name: str, version: str, caller: Caller) -> Job:
        """Start an inference. It raises if the request is refused; else the caller hears later."""
        model = self.catalog.find(name, version)
        try:
            # While a dead worker is being replaced, requests wait for the new one.
            if not model.loaded or (model.scheduler.pool.failure and not model.is_ready):
                raise _not_ready(model)
            signature = model.description.signature
            if signature.streaming and not caller.can_stream:
                raise Unsupported(
                    f"model {quoted(name)} streams its replies (it is decoupled); "
                    "call it with gRPC's ModelStreamInfer"
                )
            request = caller.decode(model)
            check_request(signature, request)
            return model.scheduler.submit(request, caller)
        except Exception:
            model.stats.failed += 1
            raise


def _not_ready(model: ServedModel) -> Unavailable:
    _, reason = model.status
    return Unavailable(f"model {quoted(model.name)} is not ready: {reason or 'it is loading'}")


def _tensor_metadata(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "datatype": spec.datatype.value, "shape": list(spec.shape)}
