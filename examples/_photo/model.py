"""Names what a photo shows, with the weights of timm/resnet18.a1_in1k.

    pip install torch pillow safetensors huggingface_hub
    kserve-v2 serve examples/_photo --name photo
    curl -F image=@cat.jpg http://127.0.0.1:8000/predictions/photo

The first start downloads about 47 MB. The underscore keeps this folder out of the demo.
"""

import io
import json
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn import functional

from kserve_v2 import Context, InvalidRequest, Model, TensorSpec

WEIGHTS = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # The same 1,000 classes; timm's repository does not name them.
TOP = 5
MOST_PIXELS = 64_000_000


def read_config(repository: str) -> dict:
    return json.loads(Path(hf_hub_download(repository, "config.json")).read_text())


class Photo(Model):
    inputs = [TensorSpec("image", "BYTES", [-1])]
    outputs = [TensorSpec("labels", "BYTES", [-1, TOP]), TensorSpec("scores", "FP32", [-1, TOP])]
    max_batch_size = 16

    def load(self) -> None:
        self.weights = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        self.recipe = read_config(WEIGHTS)["pretrained_cfg"]
        names = read_config(LABELS)["id2label"]
        self.labels = np.array([names[str(n)].split(",")[0] for n in range(len(names))], object)

    def predict(self, inputs: dict, context: Context) -> dict:
        pixels = np.stack([self.pixels(file) for file in inputs["image"]])
        with torch.inference_mode():
            logits = self.resnet18(torch.from_numpy(pixels).permute(0, 3, 1, 2))
            scores, classes = logits.softmax(1).topk(TOP)
        return {"labels": self.labels[classes.numpy()], "scores": scores.numpy()}

    def pixels(self, file: bytes) -> np.ndarray:
        """The middle of the photo, scaled as in training."""
        try:
            image = Image.open(io.BytesIO(file), formats=["JPEG", "PNG", "WEBP"])
            if image.width * image.height > MOST_PIXELS:
                raise InvalidRequest(f'input "image": send at most {MOST_PIXELS} pixels')
            image = ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise InvalidRequest('input "image": send a whole JPEG, PNG or WebP file') from None
        side, margin = self.recipe["input_size"][1], (1 - self.recipe["crop_pct"]) / 2
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC, bleed=margin)
        scaled = (np.asarray(image) / 255 - self.recipe["mean"]) / self.recipe["std"]
        return scaled.astype(np.float32)

    def resnet18(self, x: torch.Tensor) -> torch.Tensor:
        """The network, written out so that neither timm nor torchvision is needed."""
        x = functional.max_pool2d(self.layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{index}." for stage in range(1, 5) for index in range(2)):
            halves = block + "downsample.0.weight" in self.weights
            y = self.layer(x, block + "conv1", block + "bn1", 2 if halves else 1).relu()
            y = self.layer(y, block + "conv2", block + "bn2", 1)
            if halves:
                x = self.layer(x, block + "downsample.0", block + "downsample.1", 2)
            x = (x + y).relu()
        return functional.linear(x.mean((2, 3)), self.weights["fc.weight"], self.weights["fc.bias"])

    def layer(self, x: torch.Tensor, convolution: str, norm: str, stride: int) -> torch.Tensor:
        kernel = self.weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(self.weights[f"{norm}.{part}"] for part in parts))
