"""Made-up signs for few-shot learning. A class is a few strokes, and each image draws them another way."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

SIDE, FINER = 32, 4  # pixels; they are drawn this many times as large


def simulate_glyphs(seed: tuple[int, ...], *, frames: int) -> Iterator[Image.Image]:
    random = np.random.default_rng(seed)
    strokes = random.uniform(-0.8, 0.8, (random.integers(2, 4), 3, 2))  # each through three places
    for _ in range(frames):
        turn = random.uniform(0.75, 1.05) * np.exp(1j * random.normal(0, 0.15))
        places = (strokes + random.normal(0, 0.04, strokes.shape)) @ [1, 1j] * turn
        places += random.normal(0, 0.08, 2) @ [1, 1j]
        paper, ink = (tuple(random.integers(low, low + 100, 3).tolist()) for low in (155, 0))
        image = Image.new("RGB", (SIDE * FINER,) * 2, paper)
        for stroke in (places + 1 + 1j) * SIDE * FINER / 2:
            line = list(zip(stroke.real.tolist(), stroke.imag.tolist(), strict=True))
            ImageDraw.Draw(image).line(line, ink, int(random.integers(6, 13)), joint="curve")
        yield image.reduce(FINER)
