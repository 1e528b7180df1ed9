"""The steps of a sentence-transformers folder that follow its network, in numpy."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Array, quoted
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint

Step = Callable[[Array], Array]

# Each takes the tokens that count, and how many came before them. Older folders join in this order.
_POOLINGS: dict[str, Callable[[Array, int], Array]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens, n: np.average(tokens, 0, np.arange(len(tokens)) + n + 1),
    "lasttoken": lambda tokens, _: tokens[-1],
}
_ASKED = {"mean": "mean", "first": "cls", "last": "lasttoken"}
_ACTIVATIONS: dict[str, Step] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}
_OLD_NAMES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_UNREAD_SETTINGS = ("processing_kwargs", "query_length", "document_length", "query_expansion")


class SentenceModules:
    """With no modules.json, it takes the mean of the tokens."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        modules = checkpoint.read("modules.json")
        self.is_saved = bool(modules)
        own = checkpoint.read("config_sentence_transformers.json") if modules else {}
        self.prompts: dict[str, str] = own.get("prompts") or {}
        self.default_prompt: str | None = own.get("default_prompt_name")
        self._size: int | None = own.get("truncate_dim")
        self.settings = network_settings(checkpoint) if modules else {}
        self._modes, self.pools_prompt = ["mean"], True
        self._steps: list[Step] = []
        kinds = [_kind_of(module) for module in modules]
        for place, (kind, module) in enumerate(zip(kinds, modules, strict=True)):
            folder = module["path"]
            if kind not in (
                {0: ["Transformer"], 1: ["Pooling"]}.get(place, ["Dense", "Normalize"])
            ):
                raise unsupported(checkpoint, f"module {place} is {quoted(module['type'])}")
            if kind == "Transformer" and (folder or len(modules) == 1):
                raise unsupported(checkpoint, "its network is in a subfolder, or has no Pooling")
            if kind == "Pooling":
                self._read_pooling(self._config_in(folder))
            elif kind != "Transformer":
                self._steps.append(self._read_dense(folder) if kind == "Dense" else _unit)

    def vector(self, tokens: Array, skipped: int, parameters: Mapping[str, Any]) -> Array:
        """The parameters `pooling` and `normalize` take the place of the folder's own."""
        modes = [_ASKED[parameters["pooling"]]] if "pooling" in parameters else self._modes
        skipped = min(skipped, len(tokens) - 1)
        if len(modes) < len(self._modes):  # The later steps, and the output, have one size.
            modes *= len(self._modes)
        vector = np.concatenate([_POOLINGS[mode](tokens[skipped:], skipped) for mode in modes])
        normalize = parameters.get("normalize")
        for step in self._steps:
            vector = vector if step is _unit and normalize is False else step(vector)
        vector = vector[: self._size]
        return (_unit(vector) if normalize else vector).astype(np.float32)

    def _config_in(self, folder: str) -> Any:
        if not (config := self._checkpoint.read(f"{folder}/config.json")):
            raise LoadError(f"{self._checkpoint.source} lacks {folder}/config.json; copy it too")
        return config

    def _read_pooling(self, config: Mapping[str, Any]) -> None:
        flags = {key.removeprefix("pooling_mode_") for key, is_on in config.items() if is_on}
        flagged = [m for m in _POOLINGS if flags & {m, f"{m}_token", f"{m}_tokens"}]
        modes = config.get("pooling_mode") or flagged or "mean"
        self._modes = [modes] if isinstance(modes, str) else modes
        self.pools_prompt = config.get("include_prompt", True)
        if unknown := set(self._modes) - _POOLINGS.keys():
            raise unsupported(self._checkpoint, f"it pools by {quoted(unknown.pop())}")

    def _read_dense(self, folder: str) -> Step:
        config = self._config_in(folder)
        ends = {config.get("module_input_name"), config.get("module_output_name")}
        if not ends <= {None, "sentence_embedding"}:
            raise unsupported(self._checkpoint, f"{folder} does not act on the sentence's vector")
        activate = activation(self._checkpoint, config.get("activation_function", "torch.nn.Tanh"))
        weights = self._weights_in(folder)
        matrix, bias = weights["linear.weight"], weights.get("linear.bias", 0)

        def dense(vector: Array) -> Array:
            result = activate(matrix @ vector + bias)
            if not config.get("use_residual"):
                return result
            shortcut = weights.get("residual.weight")
            return np.asarray(result + (vector if shortcut is None else shortcut @ vector))

        return dense

    def _weights_in(self, folder: str) -> dict[str, Array]:
        if file := self._checkpoint.find(f"{folder}/model.safetensors"):
            files = require("safetensors.numpy", extra="embeddings", packages="safetensors")
            return {name: each.astype(np.float32) for name, each in files.load_file(file).items()}
        if not (file := self._checkpoint.find(f"{folder}/pytorch_model.bin")):
            raise LoadError(f"{self._checkpoint.source} lacks {folder}/model.safetensors")
        torch = require("torch", extra="huggingface", packages="torch")
        saved = torch.load(file, "cpu", weights_only=True)
        return {name: each.float().numpy() for name, each in saved.items()}


def network_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """`max_seq_length` and `do_lower_case`."""
    files = (checkpoint.read(f"sentence_{name}_config.json") for name in _OLD_NAMES)
    settings: dict[str, Any] = next(filter(None, files), {})
    for key in _UNREAD_SETTINGS:
        if settings.get(key):
            raise unsupported(checkpoint, f"its network has the setting {key}")
    if settings.get("modality_config", {}).keys() - {"text"}:
        raise unsupported(checkpoint, "its network takes more than plain text")
    return settings


def activation(checkpoint: Checkpoint, path: str) -> Step:
    if not path.startswith("torch.") or (name := path.rpartition(".")[2]) not in _ACTIVATIONS:
        raise unsupported(checkpoint, f"it has the activation {quoted(path)}")
    return _ACTIVATIONS[name]


def unsupported(checkpoint: Checkpoint, fault: str) -> LoadError:
    return LoadError(
        f"{checkpoint.source}: {fault}, which is not implemented; "
        "call sentence-transformers from a model.py"
    )


def _kind_of(module: Mapping[str, str]) -> str:
    """A class of the author's own may have a known name, and do anything."""
    package, _, name = module["type"].rpartition(".")
    return name if package.startswith("sentence_transformers.") else ""


def _unit(vector: Array) -> Array:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)
