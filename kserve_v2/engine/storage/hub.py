"""A model on the Hugging Face Hub: `hf://owner/model[:revision][/path]`."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote

from huggingface_hub import HfApi, get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from kserve_v2.engine.storage.remote import File, Listing

_FORM = re.compile(r"([\w.-]+/[\w.-]+)(?::([^/]+))?(?:/(.*))?")
_SAFETENSORS = {"model.safetensors", "model.safetensors.index.json"}
_OWN_LOADERS = {"model.py", "model.toml", "config.pbtxt", "model-settings.json"}
_OTHER_FORMS = re.compile(
    r"(onnx|openvino|coreml)/.*|pytorch_model[^/]*|[^/]*\.(h5|msgpack|ot|tflite|onnx|gguf)"
)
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
        info = HfApi().model_info(
            self._repository, revision=self._revision, files_metadata=True, timeout=_SILENCE_SECONDS
        )
        # Every file comes from one commit, even if the branch moves meanwhile.
        files = {
            each.rfilename: File(
                _UNKNOWN if each.size is None else each.size,
                each.blob_id or str(info.sha),
                hf_hub_url(self._repository, each.rfilename, revision=info.sha),
            )
            for each in info.siblings or ()
        }
        if self._path in files:
            path = PurePosixPath(self._path)
            wanted = [path, path.with_name("model.toml")] if path.stem == "model" else [path]
            chosen = {each.name: files[str(each)] for each in wanted if str(each) in files}
            return Listing(_with_sizes(chosen), is_one_file=True)
        start = self._path + "/" if self._path else ""
        files = {p.removeprefix(start): file for p, file in files.items() if p.startswith(start)}
        if (
            "config.json" in files
            and files.keys() & _SAFETENSORS
            and not files.keys() & _OWN_LOADERS
        ):
            files = {path: file for path, file in files.items() if not _OTHER_FORMS.fullmatch(path)}
        return Listing(_with_sizes(files))

    def read(self, file: File) -> Iterator[bytes]:
        headers = build_hf_headers()
        with get_session().stream(
            "GET", file.key, headers=headers, follow_redirects=True, timeout=_SILENCE_SECONDS
        ) as reply:
            reply.raise_for_status()
            yield from reply.iter_bytes()


def _with_sizes(files: dict[str, File]) -> dict[str, File]:
    """Some mirrors of the Hub list names alone."""
    for path, file in files.items():
        if file.size == _UNKNOWN:
            facts = get_hf_file_metadata(file.key, timeout=_SILENCE_SECONDS)
            if facts.size is None:
                raise OSError(f"the Hub gave no size for {path}; check HF_ENDPOINT")
            files[path] = File(facts.size, facts.etag or file.stamp, file.key)
    return files
