"""uint8 images, height x width x channel, to a network's normalised floats in one pass over memory."""

import numpy as np

import pykernels as pk

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's


@pk.fuse
def normalize(pixels: np.ndarray) -> np.ndarray:
    # What involves no argument is worked out once, which leaves two steps for each pixel.
    return (pixels - 255 * MEAN) * (1 / (255 * STD))


def channels_first(images: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """NHWC to normalised NCHW. The same pass transposes, since `out` may be any view."""
    count, height, width, channels = images.shape
    planes: np.ndarray = np.empty((count, channels, height, width), dtype)
    normalize(images, out=planes.transpose(0, 2, 3, 1))
    return planes


if __name__ == "__main__":
    images = np.random.default_rng(0).integers(0, 256, (8, 224, 224, 3), np.uint8)
    print(normalize)
    for result in (normalize(images), channels_first(images, np.float16)):
        print(result.shape, result.dtype, f"from {result.min():.2f} to {result.max():.2f}")
