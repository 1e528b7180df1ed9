"""Errors whose message and status reach the caller."""


class MLServerError(Exception):
    def __init__(self, msg: str, status_code: int = 400) -> None:
        super().__init__(msg)
        self.status_code = status_code


class InferenceError(MLServerError):
    def __init__(self, msg: str) -> None:
        super().__init__(msg)


class InvalidModelURI(MLServerError):
    def __init__(self, name: str, model_uri: str | None = None) -> None:
        fault = f"there is nothing at {model_uri}" if model_uri else "it has no URI"
        super().__init__(f"model {name}: {fault}; point parameters.uri at its artifact", 422)


class ModelNotFound(MLServerError):
    def __init__(self, name: str, version: str | None = None) -> None:
        super().__init__(f"there is no {_model(name, version)}", 404)


class ModelNotReady(MLServerError):
    def __init__(self, name: str, version: str | None = None) -> None:
        super().__init__(f"{_model(name, version)} is not ready")


class ModelParametersMissing(MLServerError):
    def __init__(self, model_name: str) -> None:
        super().__init__(f'model {model_name} needs "parameters" in its settings')


def _model(name: str, version: str | None) -> str:
    return f"model {name}" if version is None else f"model {name} (version {version})"
