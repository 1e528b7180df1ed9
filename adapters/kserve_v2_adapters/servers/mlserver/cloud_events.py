"""The Ce-* headers that go with each payload and each response."""

from contextlib import suppress
from pathlib import Path

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class CloudEvents:
    def __init__(self, server_name: str, model_name: str) -> None:
        self._shared = {
            "Ce-Specversion": "0.3",
            "Ce-Source": f"io.seldon.serving.deployment.{server_name}",
            "Ce-Modelid": model_name,
            "Ce-Inferenceservicename": server_name,
            "Ce-Endpoint": model_name,
        }
        with suppress(OSError):  # not in a pod
            if namespace := _NAMESPACE_FILE.read_text().strip():
                self._shared["Ce-Namespace"] = namespace
                self._shared["Ce-Source"] += f".{namespace}"

    def for_request(self, id: str) -> dict[str, str]:
        kind = "io.seldon.serving.inference.request"
        return {**self._shared, "Ce-Type": kind, "Ce-Id": id, "Ce-Requestid": id}

    def for_response(self, id: str) -> dict[str, str]:
        kind = "io.seldon.serving.inference.response"
        return {**self._shared, "Ce-Type": kind, "Ce-Id": id, "Ce-Requestid": id}
