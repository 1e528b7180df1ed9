"""A model on the Hugging Face Hub: `hf://owner/model[:revision][/path]`."""

import errno
import json
import re
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from huggingface_hub import ModelInfo, constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    http_backoff,
    tqdm,
)

from kserve_v2.engine.storage.remote import File, Listing, Progress

_FORM = re.compile(r"([\w.-]+/[\w.-]+)(?::([^/]+))?(?:/(.*))?")
_SAFETENSORS = {"model.safetensors", "model.safetensors.index.json"}
_OWN_LOADERS = {"model.py", "model.toml", "config.pbtxt", "model-settings.json"}
_OTHER_FORMS = re.compile(
    r"(onnx|openvino|coreml)/.*|pytorch_model[^/]*|[^/]*\.(h5|msgpack|ot|tflite|onnx|gguf)"
)
_ONNX = "onnx/model.onnx"
_SILENCE_SECONDS = 60
_UNKNOWN = -1


def connect(scheme: str, rest: str) -> "HubModel":
    if not (match := _FORM.fullmatch(rest)):
        raise ValueError(f"write {scheme}://OWNER/MODEL[:REVISION][/PATH]")
    return HubModel(match[1], unquote(match[2] or "main"), (match[3] or "").strip("/"))


class HubModel:
    def __init__(self, repository: str, revision: str, path: str) -> None:
        self.name = (path or repository).rpartition("/")[2]
        self._repository = repository
        self._revision = revision
        self._path = path

    def list(self) -> Listing:
        info = self._info()
        # Every file comes from one commit, even if the branch moves meanwhile.
        files = {
            each.rfilename: File(
                _UNKNOWN if each.size is None else each.size,
                each.blob_id or str(info.sha),
                f"{info.sha}/{each.rfilename}",
            )
            for each in info.siblings or ()
        }
        if self._path in files:
            path = PurePosixPath(self._path)
            wanted = [path, path.with_name("model.toml")] if path.stem == "model" else [path]
            chosen = {each.name: files[str(each)] for each in wanted if str(each) in files}
            return Listing(self._with_sizes(chosen), is_one_file=True)
        start = self._path + "/" if self._path else ""
        files = {p.removeprefix(start): file for p, file in files.items() if p.startswith(start)}
        if "config.json" in files and not files.keys() & _OWN_LOADERS:
            files = {path: files[path] for path in self._needed(files)}
        return Listing(self._with_sizes(files))

    def fetch(self, file: File, target: Path, progress: Progress) -> None:
        # A model may write to its files, and ONNX Runtime refuses links.
        shutil.copyfile(self._cached(file, progress), target)

    def _needed(self, files: dict[str, File]) -> Iterable[str]:
        """Of a transformers model's weights, only the forms that could run here."""
        has_onnx = _ONNX in files and "tokenizer.json" in files
        if (
            has_onnx
            and (find_spec("onnxruntime") or not find_spec("torch"))
            and self._encodes(files)
        ):
            kept = {_ONNX, f"{_ONNX}_data"}
            if not find_spec("torch"):
                files = {path: files[path] for path in files.keys() - _SAFETENSORS}
            elif not files.keys() & _SAFETENSORS:
                kept.add("pytorch_model.bin")
        elif files.keys() & _SAFETENSORS:
            kept = set()
        else:
            return files
        return [path for path in files if path in kept or not _OTHER_FORMS.fullmatch(path)]

    def _encodes(self, files: dict[str, File]) -> bool:
        """Whether it embeds or reranks, which are the tasks that use an ONNX file."""
        try:
            config = json.loads(self._cached(files["config.json"], lambda _: None).read_bytes())
            saved_as = config["architectures"][0]
        except (ValueError, LookupError, TypeError):
            return "modules.json" in files
        is_bare = saved_as.endswith("Model") and not saved_as.endswith(("LMHeadModel", "MTModel"))
        return is_bare or "modules.json" in files or len(config.get("id2label", ())) == 1

    def _cached(self, file: File, progress: Progress) -> Path:
        commit, _, path = file.key.partition("/")
        try:
            cached = hf_hub_download(
                self._repository, path, revision=commit, tqdm_class=_silent_bar(progress)
            )
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOSPC):
                raise OSError(f"{error}; set HF_HOME to a folder for the Hub's cache") from None
            raise
        return Path(cached)

    def _info(self) -> ModelInfo:
        """Never from the cache, which may hold only a part of the repository, or an older commit.

        `HfApi.model_info` makes the same call, but does not try again.
        """
        revision = quote(self._revision, safe="")
        reply = http_backoff(
            "GET",
            f"{constants.ENDPOINT}/api/models/{self._repository}/revision/{revision}",
            params={"blobs": True},
            headers=build_hf_headers(),
            timeout=_SILENCE_SECONDS,
        )
        hf_raise_for_status(reply)
        info = ModelInfo(**{"id": self._repository} | reply.json())  # type: ignore[no-untyped-call]
        if not (info.sha and info.siblings):  # Even a new repository has its .gitattributes.
            raise OSError("the Hub's reply lists no commit or no files; check HF_ENDPOINT")
        return info

    def _with_sizes(self, files: dict[str, File]) -> dict[str, File]:
        """Some mirrors of the Hub list names alone."""
        for name, file in files.items():
            if file.size == _UNKNOWN:
                commit, _, path = file.key.partition("/")
                url = hf_hub_url(self._repository, path, revision=commit)
                facts = get_hf_file_metadata(url, timeout=_SILENCE_SECONDS)
                if facts.size is None:
                    raise OSError(f"the Hub gave no size for {name}; check HF_ENDPOINT")
                files[name] = File(facts.size, facts.etag or file.stamp, file.key)
        return files


def _silent_bar(progress: Progress) -> type[tqdm]:
    """The Hub's client tells its progress only to a bar."""

    class Bar(tqdm):
        received = 0

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.received += int(n or 0)
            progress(self.received)

    return Bar
