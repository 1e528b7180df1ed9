"""Saves timm/resnet18.a1_in1k as a TorchScript file, with its labels. It downloads about 47 MB.

The network is written out, so that neither timm nor torchvision is needed.
"""

import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

HERE = Path(__file__).parent
WEIGHTS = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(pixels: torch.Tensor) -> torch.Tensor:
    x = functional.max_pool2d(layer(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}." for stage in range(1, 5) for index in range(2)):
        halves = block + "downsample.0.weight" in WEIGHTS
        y = layer(x, block + "conv1", block + "bn1", 2 if halves else 1).relu()
        y = layer(y, block + "conv2", block + "bn2", 1)
        if halves:
            x = layer(x, block + "downsample.0", block + "downsample.1", 2)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), WEIGHTS["fc.weight"], WEIGHTS["fc.bias"]).softmax(1)


def layer(x: torch.Tensor, convolution: str, norm: str, stride: int) -> torch.Tensor:
    kernel = WEIGHTS[f"{convolution}.weight"]
    x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    parts = ("running_mean", "running_var", "weight", "bias")
    return functional.batch_norm(x, *(WEIGHTS[f"{norm}.{part}"] for part in parts))


traced = torch.jit.trace(resnet18, torch.zeros(1, 3, 224, 224), check_trace=False)
traced.save(str(HERE / "resnet.pt"))
# The same 1,000 classes; timm's repository does not name them.
config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
names = [config["id2label"][str(n)].split(",")[0] for n in range(1000)]
(HERE / "labels.txt").write_text("\n".join(names))
