"""Classify a photo with timm's ResNet-18 or ResNet-50.

pip install ".[examples]"
python examples/resnet.py [--model timm/resnet50.a1_in1k] PHOTO
"""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import pykernels as pk

MODELS = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
LABELS = "microsoft/resnet-50"  # its configuration names ImageNet's classes


class ResNet:
    def __init__(self, model: str = MODELS[0], winograd: bool = True) -> None:
        self.config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())["pretrained_cfg"]
        tensors = load_file(hf_hub_download(model, "model.safetensors"))

        def conv(name: str, norm: str, stride: int = 1) -> Callable[..., np.ndarray]:
            """With the batch norm after it folded in."""
            weight, factor = tensors[f"{name}.weight"], tensors[f"{norm}.weight"]
            factor = factor / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            bias = tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * factor
            options = {"stride": stride, "padding": weight.shape[-1] // 2, "winograd": winograd}
            return partial(pk.conv, weights=pk.pack(weight * factor[:, None, None, None]), bias=bias, **options)

        self.stem, self.blocks = conv("conv1", "bn1", 2), []
        for block in sorted(name.removesuffix(".conv1.weight") for name in tensors if ".conv1." in name):
            depth = 3 if f"{block}.conv3.weight" in tensors else 2
            stride = 2 if block.endswith(".0") and block != "layer1.0" else 1  # it is that of the first 3 x 3 layer
            convs = [
                conv(f"{block}.conv{i}", f"{block}.bn{i}", stride if i == depth - 1 else 1) for i in (1, 2, 3)[:depth]
            ]
            projects = f"{block}.downsample.0.weight" in tensors
            shortcut = conv(f"{block}.downsample.0", f"{block}.downsample.1", stride) if projects else np.asarray
            self.blocks.append((shortcut, *convs))
        self.head = pk.pack(tensors["fc.weight"]), tensors["fc.bias"]

    def prepare(self, photo: Image.Image) -> np.ndarray:
        """Its centre, as (height, width, 3)."""
        side = self.config["input_size"][-1]
        margin = round(side / self.config["crop_pct"] - side) // 2
        upright = ImageOps.exif_transpose(photo).convert("RGB")
        square = ImageOps.crop(ImageOps.fit(upright, (side + 2 * margin,) * 2, Image.Resampling.BICUBIC), margin)
        return np.float32((np.asarray(square) / 255 - self.config["mean"]) / self.config["std"])

    def logits(self, images: np.ndarray) -> np.ndarray:
        x = pk.max_pool(self.stem(images, activation=pk.relu), (3, 3), stride=2, padding=1)
        for shortcut, *convs, last in self.blocks:
            skip = shortcut(x)
            for conv in convs:
                x = conv(x, activation=pk.relu)
            x = last(x, addend=skip, activation=pk.relu)
        return pk.dense(pk.avg_pool(x, x.shape[-3:-1])[..., 0, 0, :], *self.head)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the five likeliest of ImageNet's classes.")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    args = parser.parse_args()
    try:
        photo, model = Image.open(args.photo), ResNet(args.model)
        labels = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_text())["id2label"]
        for probability, index in zip(*pk.top_k(pk.softmax(model.logits(model.prepare(photo))), 5), strict=True):
            print(f"{probability:6.1%}  {labels[str(index)]}")
    except OSError as error:
        sys.exit(f"resnet.py: {error}")
