"""Opens a folder that MLflow saved, and calls the model in it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import summary

MARKER = "MLmodel"


def import_mlflow() -> Any:
    """MLflow, set to report nothing and to write nothing."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # MLflow imports the model's code by its own means, which would leave __pycache__ beside it.
    sys.dont_write_bytecode = True
    require("mlflow.pyfunc", extra="mlflow", packages="mlflow-skinny pandas")
    import mlflow

    if not os.environ.get("MLFLOW_TRACKING_URI"):
        mlflow.tracing.disable()  # Traces would go to a store in the working directory.
    return mlflow


def read_pyfunc(folder: Path) -> Any:
    if not (folder / MARKER).is_file():
        raise LoadError(f"{folder} has no {MARKER} file; give the folder that save_model wrote")
    mlflow = import_mlflow()
    try:
        # As a URI, so that no character of the folder's name is read as a part of one.
        return mlflow.pyfunc.load_model(folder.absolute().as_uri())
    except ModuleNotFoundError as error:
        raise LoadError(
            f"the model needs the module {error.name!r}; install the packages in "
            f"{folder / 'requirements.txt'} in its environment"
        ) from None
    except Exception as error:
        raise LoadError(
            f"MLflow {mlflow.__version__} cannot load {folder} ({type(error).__name__}: "
            f"{summary(error)}); check that the folder is whole, and that the packages in its "
            "requirements.txt are installed"
        ) from None


def fetch_pyfunc(uri: str) -> Any:
    """A model that MLflow finds by itself, such as `models:/Name/1`."""
    mlflow = import_mlflow()
    try:
        folder = mlflow.artifacts.download_artifacts(uri)
    except Exception as error:
        raise LoadError(
            f"MLflow cannot fetch {uri} ({summary(error)}); check the URI, MLFLOW_TRACKING_URI "
            "and the store's credentials"
        ) from None
    return read_pyfunc(Path(folder))


def call_pyfunc(model: Any, data: Any, params: Mapping[str, Any] | None) -> Any:
    """Predict, and blame the caller for what the signature or the model refuses."""
    from mlflow.exceptions import MlflowException

    try:
        return model.predict(data, params=dict(params) if params else None)
    except MlflowException as error:
        # MLflow quotes the whole input before it says what is wrong.
        _, is_mismatch, fault = error.message.rpartition("'. Error: ")
        if not is_mismatch and error.get_http_status_code() >= 500:
            raise
        raise InvalidRequest(
            f"the request does not fit the model's signature: {summary(fault)}"
        ) from None
    except (ValueError, OverflowError) as error:
        raise InvalidRequest(f"the model refused the inputs: {summary(error)}") from None
