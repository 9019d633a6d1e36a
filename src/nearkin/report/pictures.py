"""Rows of pixels as pictures inside the page."""

import base64
import io
import math
import re
from dataclasses import dataclass

import numpy as np

from nearkin.runtime.memory import Array
from nearkin.study.problem import Problem


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, ...]
    pixels: Array

    @classmethod
    def of(cls, problem: Problem, shape: str) -> "Pictures":
        """`shape` is such as "8x8", or "32x32x3" in colour."""
        if not re.fullmatch(r"[1-9]\d*x[1-9]\d*(x3)?", shape):
            raise ValueError(f"--image-shape {shape} is not a shape. Write it as 8x8 or 32x32x3.")
        sizes, numeric = tuple(map(int, shape.split("x"))), problem.X.select_dtypes("number")
        if math.prod(sizes) != numeric.shape[1]:
            raise ValueError(
                f"--image-shape {shape} needs {math.prod(sizes):,} columns of numbers, but "
                f"{problem.table.source.path} gives {numeric.shape[1]:,}. Correct the shape, or "
                "--drop the columns that are not pixels."
            )
        return cls(sizes, numeric.to_numpy(np.float32))

    def row(self, row: int) -> str:
        pixels = np.nan_to_num(self.pixels[row]).reshape(self.shape)
        return _png((pixels - pixels.min()) / (np.ptp(pixels) or 1), "Greys")

    def weights(self, weights: Array) -> str:
        plane = weights.reshape(*self.shape[:2], -1).sum(axis=2)
        return _png(plane / (plane.max() or 1), "Blues")


def _png(levels: Array, shades: str) -> str:
    from matplotlib.image import imsave  # It lists the fonts, which most reports can skip.

    file = io.BytesIO()
    imsave(file, levels, vmin=0, vmax=1, cmap=shades, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
