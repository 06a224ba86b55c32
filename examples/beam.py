"""Finds the stiffest beam for its weight, and draws it: python beam.py [OUT.png] [WIDTH]

The beam rests on its two lower corners and is loaded at the top of its middle, so only its right
half is computed. The method is SIMP with a density filter and optimality criteria, as in Andreassen
et al., "Efficient topology optimization in MATLAB using 88 lines of code" (2011), but here the
sensitivities come from autograd. It needs Pillow.
"""

import sys
import time
from typing import Any

import numpy as np
import sievegrad as sg
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

VOLUME, POISSON, STEPS, MOST_CHANGE = 0.4, 0.3, 120, 0.2
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def square_stiffness() -> Array:
    """Of one bilinear element in plane stress, by Gauss's rule with two points each way."""
    signs = 2 * CORNERS - 1
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    stiffness = np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        along_x, along_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[2, 1::2] = along_x, along_x
        strain[1, 1::2], strain[2, ::2] = along_y, along_y
        stiffness += strain.T @ material @ strain / (4 * (1 - POISSON**2))
    return stiffness


def supported_grid(width: int, height: int) -> tuple[sg.linalg.Assembly, Array]:
    """The elements, column by column from the top left, and the load."""
    is_free = np.ones((width + 1, height + 1, 2), bool)
    is_free[0, :, 0] = is_free[width, height, 1] = False
    numbers = np.where(is_free, is_free.cumsum().reshape(is_free.shape) - 1, -1)
    unknowns = np.stack([numbers[x : x + width, y : y + height] for x, y in CORNERS], 2)
    load = np.zeros(is_free.sum())
    load[numbers[0, 0, 1]] = 1
    return sg.linalg.Assembly(unknowns.reshape(-1, 8), len(load)), load


def blur(width: int, height: int) -> sg.SparseTensor:
    """A weighted mean of nearby elements, which keeps members from growing too thin."""
    reach = max(width // 120, 1)
    offsets = range(-reach, reach + 1)
    weights = [reach + 1.0 - abs(offset) for offset in offsets]
    across, down = (sg.diags(weights, offsets, (size, size)) for size in (width, height))
    return sg.kron(across, down).normalize("rows")


def improved(design: Array, slope: Array) -> Array:
    """Moves material to where it stiffens most, at a price that keeps the volume."""
    low, high = np.maximum(design - MOST_CHANGE, 0), np.minimum(design + MOST_CHANGE, 1)
    wanted, cheap, dear = design * np.sqrt(np.maximum(-slope, 0)), 1e-9, 1e9
    while dear > 1.0001 * cheap:
        price = np.sqrt(cheap * dear)
        design = np.clip(wanted / price, low, high)
        cheap, dear = (price, dear) if design.mean() > VOLUME else (cheap, price)
    return design


def main(path: str = "beam.png", columns: str = "240") -> None:
    width, height = int(columns), int(columns) // 3
    (grid, load), smooth = supported_grid(width, height), blur(width, height)
    solid, design = sg.tensor(square_stiffness()), np.full(width * height, VOLUME)
    start = time.perf_counter()
    for step in range(STEPS + 1):
        leaf = sg.tensor(design, requires_grad=True)
        density = smooth @ leaf
        # The cube makes half-dense material a poor bargain, so the picture ends black and white.
        stiffness = grid.matrix((1e-9 + density**3).reshape(-1, 1, 1) * solid)
        compliance = sg.solve(stiffness, load) @ load
        (slope,) = sg.grad([compliance], [leaf])
        design = improved(design, slope.numpy())
        if step % 20 == 0:
            print(f"step {step:3}: compliance {compliance.item():.1f}")
    half = 255 * (1 - density.numpy().reshape(width, height).T)
    picture = Image.fromarray(np.hstack([half[:, ::-1], half]).round().astype(np.uint8))
    picture.resize((960, 160), Image.Resampling.BICUBIC).save(path)
    print(f"wrote {path}: {len(load):,} unknowns, {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
