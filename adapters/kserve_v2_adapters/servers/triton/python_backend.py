"""Runs a `TritonPythonModel` as Triton's Python backend does."""

import importlib
import inspect
import json
import sys
import threading
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kserve_v2 import LoadError, Request, ServingError
from kserve_v2_adapters.servers.triton import pb_utils
from kserve_v2_adapters.servers.triton.config_file import Config, parameter
from kserve_v2_adapters.servers.triton.configured_model import ConfiguredModel
from kserve_v2_adapters.servers.triton.defaults import instances
from kserve_v2_adapters.servers.triton.iterative import IterativeScheduler
from kserve_v2_adapters.servers.triton.pb_utils import worker
from kserve_v2_adapters.servers.triton.pb_utils.requests import IncomingRequest
from kserve_v2_adapters.servers.triton.pb_utils.responses import (
    InferenceResponse,
    end_dropped_requests,
)

if TYPE_CHECKING:
    import asyncio

_MODULE_NAMES = ("triton_python_backend_utils", "c_python_backend_utils")


class PythonModel(ConfiguredModel):
    retry_failed_batches = False  # These models often keep state, and do not expect a second run.
    _loop: "asyncio.AbstractEventLoop | None" = None
    _iterative: IterativeScheduler | None = None

    def load(self) -> None:
        config = self.given_config
        self._check_environment(config)
        threading.Thread(target=end_dropped_requests, name="dropped requests", daemon=True).start()
        worker.model_dir, worker.server = str(self.path), self.server
        kind = self._import(self.model_file(config, "model.py"))
        if self.options["auto_complete"] and hasattr(kind, "auto_complete_config"):
            completed = kind.auto_complete_config(pb_utils.ModelConfig(json.dumps(config)))
            if not isinstance(completed, pb_utils.ModelConfig):
                raise LoadError(
                    "auto_complete_config must return the ModelConfig that it was given"
                )
            config = completed.as_dict()
        self.apply_config(config)
        if self.sequence_inputs and self.config["sequence_batching"]["iterative_sequence"]:
            if self.sequence_inputs.state_inputs:
                raise LoadError(
                    "an iterative sequence has no implicit state; keep the state in the model"
                )
            self._iterative = IterativeScheduler(self._run, self.sequence_inputs, self.config)
        self._overlapping: set[Any] = set()  # The loop alone would not keep these calls alive.
        self._model = kind()
        if not hasattr(self._model, "execute"):
            raise LoadError("TritonPythonModel must define execute(self, requests)")
        if hasattr(self._model, "is_ready"):
            vars(self)["report_ready"] = lambda: self._resolved(self._model.is_ready()) is True
        arguments = self._arguments()
        self._instance = arguments["model_instance_name"]
        if hasattr(self._model, "initialize"):
            self._resolved(self._model.initialize(arguments))
        worker.is_serving = True

    def unload(self) -> None:
        worker.is_serving = False
        if hasattr(self._model, "finalize"):
            self._resolved(self._model.finalize())

    def execute(self, requests: Sequence[Request]) -> None:
        incoming = [IncomingRequest(task, self) for task in self.tasks_for(requests)]
        if self._iterative:
            self._iterative.add(incoming)
        elif incoming:
            self._run(incoming)

    def _run(self, requests: list[IncomingRequest]) -> None:
        try:
            result = self._model.execute(list(requests))
            if inspect.iscoroutine(result):
                if self.streaming and not self._iterative:  # These calls overlap.
                    call = self._on_the_loop(self._finish_later(result, requests))
                    self._overlapping.add(call)
                    call.add_done_callback(self._overlapping.discard)
                    return
                result = self._resolved(result)
        except Exception as error:
            raise self._raised(error) from error
        self._deliver(result, requests)

    def _deliver(self, responses: Any, requests: list[IncomingRequest]) -> None:
        """The messages are Triton's, with its spelling, since its clients match on them."""
        if self.streaming and responses is not None and any(responses):
            raise ServingError(
                f"Python model '{self._instance}' is using the decoupled mode and the execute "
                "function must return None."
            )
        if responses is None or self.streaming:
            responses = [None] * len(requests)
        if not isinstance(responses, list | tuple):
            raise self._wrong_type("a list in the execute return", responses)
        if len(responses) != len(requests):
            raise self._failure(
                "Number of InferenceResponse objects do not match the number of InferenceRequest "
                f"objects. InferenceRequest(s) size is:{len(requests)}, and InferenceResponse(s) "
                f"size is:{len(responses)}"
            )
        for request, response in zip(requests, responses, strict=True):
            if request.is_rescheduled and response is not None:
                request.is_rescheduled = False
                wanted = "a None object in the execute function return list for reschduled request"
                request.fail(self._wrong_type(wanted, response))
            elif request.is_rescheduled and not self._iterative:
                request.fail(ServingError("rescheduling a request needs iterative_sequence: true"))
            elif isinstance(response, InferenceResponse):
                request.answer(response)
            elif response is not None:
                wanted = "an 'InferenceResponse' object in the execute function return list"
                request.fail(self._wrong_type(wanted, response))

    async def _finish_later(self, call: Coroutine[Any, Any, Any], requests: list[Any]) -> None:
        try:
            self._deliver(await call, requests)
        except BaseException as error:  # An exit would stop the loop that all calls share.
            for request in requests:
                request.fail(self._raised(error))

    def _raised(self, error: BaseException) -> ServingError:
        if isinstance(error, ServingError):
            return error.copy()
        failure = self._failure(f"{type(error).__name__}: {error}")
        failure.__cause__ = error  # for the log
        return failure

    def _wrong_type(self, wanted: str, value: object) -> ServingError:
        return self._failure(f"Expected {wanted}, found type '{type(value)}'.")

    def _failure(self, fault: str) -> ServingError:
        return ServingError(
            f"Failed to process the request(s) for model '{self._instance}', message: {fault}"
        )

    def _resolved(self, result: Any) -> Any:
        if not inspect.iscoroutine(result):
            return result
        value, error = self._on_the_loop(_outcome(result)).result()
        if error:
            raise error
        return value

    def _on_the_loop(self, work: Coroutine[Any, Any, Any]) -> Any:
        import asyncio  # Only async models pay for this import.

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(
                target=self._loop.run_forever, name="async execute", daemon=True
            ).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _check_environment(self, config: Config) -> None:
        if getattr(self, "isolation", "") == "thread":
            raise LoadError(
                'a TritonPythonModel needs its own process; remove isolation = "thread"'
            )
        if self.options.get("ignore_execution_env") and parameter(config, "EXECUTION_ENV_PATH"):
            self.load_notes = ["EXECUTION_ENV_PATH, as model.toml asks"]

    def _import(self, file: Path) -> Any:
        """As `<version>.model`, with its folders last on the path: so relative imports work, and
        a file beside the model hides no installed package."""
        sys.modules.update(dict.fromkeys(_MODULE_NAMES, pb_utils))
        for folder in map(str, (self.path, self.path.parent)):
            sys.path.remove(folder)
            sys.path.append(folder)
        parts = file.relative_to(self.path.parent).with_suffix("").parts
        module = importlib.import_module(".".join(parts))
        if not hasattr(module, "TritonPythonModel"):
            raise LoadError(f"{file} has no class TritonPythonModel; define it")
        return module.TritonPythonModel

    def _arguments(self) -> dict[str, str]:
        all_instances = instances(self.config)
        name, kind, device = all_instances[self.instance_index % len(all_instances)]
        return {
            "model_config": json.dumps(self.config),
            "model_instance_kind": kind,
            "model_instance_name": name,
            "model_instance_device_id": str(device),
            "model_repository": str(self.path.parent),
            "model_version": self.path.name,
            "model_name": self.config["name"],
        }


async def _outcome(work: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """Raised inside a task, an exit would stop the loop that all calls share."""
    try:
        return await work, None
    except BaseException as error:
        return None, error
