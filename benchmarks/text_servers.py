"""The Hub's models that the embeddings section serves, and the servers that it puts them on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from deployments import serving_ours
from options import OURS, Options
from servers import Started, free_ports, started

EMBED, RERANK, CHAT = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2", "SmolLM2-135M-Instruct"
OWNERS = {EMBED: "sentence-transformers", RERANK: "cross-encoder", CHAT: "HuggingFaceTB"}
ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


class Server(NamedTuple):
    title: str
    engine: str
    models: tuple[str, ...]


# Infinity's ONNX reranker leaves out the token types, so both rerank in PyTorch.
SERVERS = {
    OURS: Server("kserve-v2, ONNX", "onnx", (EMBED,)),
    f"{OURS}-torch": Server("kserve-v2, PyTorch", "torch", (EMBED, RERANK, CHAT)),
    "infinity": Server("Infinity, ONNX", "optimum", (EMBED,)),
    "infinity-torch": Server("Infinity, PyTorch", "torch", (EMBED, RERANK)),
}


def download(model: str, root: Path) -> Path:
    # Late, so that the other sections run without this package.
    from huggingface_hub import hf_hub_download, snapshot_download

    wanted = ["*.json", "*.txt", "model.safetensors"]
    files = snapshot_download(f"{OWNERS[model]}/{model}", allow_patterns=wanted)
    folder = shutil.copytree(files, root / model, ignore=shutil.ignore_patterns("onnx"))
    if model == EMBED:
        (folder / "onnx").mkdir()
        shutil.copy(hf_hub_download(*ONNX_EXPORT), folder / "onnx")
    return folder


@contextmanager
def serving(server: str, folder: Path, options: Options) -> Iterator[Started]:
    engine = SERVERS[server].engine

    def write(root: Path) -> list[str]:
        copy = shutil.copytree(folder, root / folder.name)
        if folder.name != CHAT:
            (copy / "model.toml").write_text(f'[options]\nbackend = "{engine}"\n')
        return [folder.name]

    if server.startswith(OURS):
        starting = serving_ours(write, options)
    else:
        [port] = free_ports(1)
        command = ["env", "DO_NOT_TRACK=1", "HF_HUB_OFFLINE=1", "OMP_NUM_THREADS=1"]
        # Left to itself, ONNX Runtime pins a thread to every core, and so escapes the server's.
        command += ["ORT_INTRA_OP_NUM_THREADS=1"]
        command += [str(options.peers / "infinity/bin/infinity_emb"), "v2", f"--engine={engine}"]
        command += ["--model-id=.", f"--served-model-name={folder.name}", "--device=cpu"]
        command += ["--host=127.0.0.1", f"--port={port}", "--url-prefix=/v1", "--log-level=warning"]
        command += ["--pooling-method=mean", "--no-trust-remote-code", "--no-model-warmup"]
        # That step fails with today's optimum, and the graph that it would make is slower here.
        command += ["--onnx-disable-optimize"]
        # With today's optimum, it finds an ONNX file only at the top of its working folder.
        folder = shutil.copytree(folder, folder.with_name(server))
        for file in folder.glob("onnx/model.onnx"):
            file.rename(folder / file.name)
        starting = started(command, [port] * 3, [], folder, is_v2=False)
    with starting as running:
        yield running
