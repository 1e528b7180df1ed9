"""Runs a TorchServe handler in a worker, with the `ts` package's own Context."""

import os
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError, Model, Request, ServingError, TensorSpec
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.servers.torchserve.archive import unpacked
from kserve_v2_adapters.servers.torchserve.callers import Caller, caller_of
from kserve_v2_adapters.servers.torchserve.envelopes import enveloped
from kserve_v2_adapters.servers.torchserve.handlers import import_handler, initialize

Item = tuple[Caller, int]


class _NoStream:
    """Stands where `send_intermediate_predict_response` expects a socket."""

    def sendall(self, message: bytes) -> None:
        raise ServingError("a handler cannot stream here; write a model.py that yields", 501)


class HandlerModel(Model):
    platform = "torchserve"
    # A handler declares no tensors, so these only describe the commonest call.
    inputs = (TensorSpec("data", "BYTES", [-1]),)
    check_inputs = check_outputs = False
    reads_predictions = mix_parameters = True
    isolation = "process"
    retry_failed_batches = True

    def load(self) -> None:
        if self.isolation != "process":
            raise LoadError("a TorchServe handler needs a process of its own; remove isolation")
        self._ts = require("ts", extra="torchserve", packages="torchserve pyyaml torch")
        for module in ("ts.context", "ts.utils.util"):
            require(module, extra="torchserve", packages="torchserve pyyaml torch")
        self._envelope, self.load_warnings = self.options["envelope"], self.options["warnings"]
        with ExitStack() as stack:
            is_archive = self.file.is_file()
            self._start(stack.enter_context(unpacked(self.file)) if is_archive else self.file)
            self._cleanup = stack.pop_all()

    def unload(self) -> None:
        self._cleanup.close()

    def execute(self, requests: Sequence[Request]) -> None:
        shared: dict[bool, list[Item]] = {False: [], True: []}  # by whether they are enveloped
        for request in requests:
            try:
                caller = caller_of(request, self._envelope, self.options["decode_input_request"])
            except Exception as error:
                request.fail(error)
                continue
            if caller.runs_alone:
                self._run([(caller, 0)])
            else:
                shared[caller.is_enveloped] += [(caller, item) for item in range(caller.items)]
        size = max(self.max_batch_size, 1)
        for items in shared.values():
            for start in range(0, len(items), size):
                self._run(items[start : start + size])

    def _start(self, folder: Path) -> None:
        from kserve_v2_adapters.servers.torchserve.metrics import Metrics

        # Handlers open and import their files by bare name.
        os.chdir(folder)
        if self.file.is_file():
            sys.path.insert(0, str(folder))
        manifest, config = self.options["manifest"], self.options["model_yaml_config"]
        name, handler = manifest["model"]["modelName"], manifest["model"]["handler"]
        metrics = Metrics(self.server, name)
        metrics.set_request_ids(str(uuid.uuid4()))
        try:
            module = import_handler(handler, folder)
            self._context = self._ts.context.Context(
                model_name=name,
                model_dir=str(folder),
                manifest=manifest,
                batch_size=max(self.max_batch_size, 1),
                gpu=None if config.get("deviceType") == "cpu" else self._gpu(),
                mms_version=self._ts.__version__,
                limit_max_image_pixels=self.options["limit_max_image_pixels"],
                metrics=metrics,
                model_yaml_config=config,
            )
            self._context.cl_socket = _NoStream()
            self._handle = initialize(module, handler, self._context)
            if self._envelope:
                self._enveloped = enveloped(self._envelope, self._handle)
        except ModuleNotFoundError as error:
            raise LoadError(
                f"the handler {handler!r} needs the module {error.name!r}; pip install it beside "
                "kserve-v2, or list it in the model's requirements.txt"
            ) from None

    def _gpu(self) -> int | None:
        count = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
        return self.instance_index % count if count else None

    def _run(self, items: list[Item]) -> None:
        """A failed call runs again in halves, so an error reaches only the one who caused it."""
        items = [each for each in items if not (each[0].failed or each[0].request.cancelled)]
        if not items:
            return
        try:
            results, processors = self._call(items)
        except Exception as error:
            if len({caller for caller, _ in items}) == 1:
                items[0][0].fail(self._translated(error))
            elif self.retry_failed_batches:
                self._run(items[: len(items) // 2])
                self._run(items[len(items) // 2 :])
            else:
                for caller, _ in items:
                    caller.fail(self._translated(error))
            return
        for index, (caller, item) in enumerate(items):
            own = results if caller.runs_alone else [results[index]]
            try:
                if not caller.failed:
                    caller.answer(item, own, processors[index])
            except Exception as error:
                caller.fail(error)

    def _call(self, items: list[Item]) -> tuple[list[Any], list[Any]]:
        data: list[Any] = []
        processors: list[Any] = []
        ids: list[str] = []
        for caller, item in items:
            entries = caller.entries(item)
            data += entries
            processors += [self._ts.context.RequestProcessor(caller.headers(item))] * len(entries)
            ids += [caller.id] * len(entries)
        context, most = self._context, len(data)
        context.request_ids = context.metrics.request_ids = dict(enumerate(ids))
        context.request_processor = list(processors)
        results = (self._enveloped if items[0][0].is_enveloped else self._handle)(data, context)
        if not isinstance(results, list):
            raise ServingError(f"the handler must return a list, not {type(results).__name__}")
        if not len(items) <= len(results) <= most:
            raise ServingError(
                f"the handler returned {len(results)} results for {most} entries of data; "
                "it must return one for each"
            )
        return results, processors

    def _translated(self, error: Exception) -> Exception:
        refusal: Any = error
        if not isinstance(error, self._ts.utils.util.PredictionException):
            return error
        status = refusal.error_code
        return ServingError(str(refusal.message), status if status in range(400, 600) else 500)
