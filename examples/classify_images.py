"""Recognise clothes in 28 x 28 photographs by their pixels, which stay one byte each.

The data is Zalando's Fashion-MNIST. On Debian and Ubuntu:
`sudo apt-get install dataset-fashion-mnist`.
"""

import gzip
from pathlib import Path

import numpy as np

from nearkin import KNeighborsClassifier

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read(part):
    images, labels = (
        gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        for name in ("images-idx3", "labels-idx1")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28 * 28)
    return pixels, np.frombuffer(labels, np.uint8, offset=8)


model = KNeighborsClassifier(5, weights="distance").fit(*read("train"))
images, labels = read("t10k")
print(f"{len(images):,} unseen images: accuracy {model.score(images, labels):.3f}")
