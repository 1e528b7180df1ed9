"""Names what photos show. Run export.py first, to make resnet.pt and labels.txt."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kserve_v2 import batched, open_model

resnet = open_model("resnet.pt")
LABELS = Path(__file__).with_name("labels.txt").read_text().splitlines()
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@batched(max_batch_size=16)
def predict(image: list[Image.Image]) -> list[dict[str, float]]:
    middles = [ImageOps.fit(each.convert("RGB"), (224, 224), bleed=0.025) for each in image]
    pixels = ((np.array(middles) / 255 - MEAN) / SPREAD).astype(np.float32)
    (chances,) = resnet(pixels.transpose(0, 3, 1, 2)).values()
    return [{LABELS[n]: row[n] for n in np.argsort(-row)[:5]} for row in chances]
