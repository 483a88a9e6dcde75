"""A shuffle of which any part can be worked out alone, so that no epoch or resume waits for the whole of it."""

import math
from typing import Any

import numpy as np

from airflow_pipeplugin.workers.seeds import lasting_generator

ONE_ROW = 4096  # up to this length, every order is equally likely


class Permutation:
    """A Feistel network. The numbers fill a grid, whose columns and rows are in turn rotated at random and shuffled."""

    def __init__(self, length: int, seed: int) -> None:
        rng = lasting_generator(seed)
        height = min(math.ceil(length / ONE_ROW), math.isqrt(length))
        self._length, self._width = length, -(-length // height)
        self._rounds = [
            (rng.randint(size, size=lines), np.tile(rng.permutation(size), 2))  # twice over, to spare a modulo
            for size, lines in [(height, self._width), (self._width, height)] * 2
        ]

    def at(self, places: Any) -> Any:
        moving, line = np.divmod(places, self._width)
        for shifts, shuffled in self._rounds:
            moving, line = line, shuffled.take(moving + shifts.take(line))
        numbers = moving * self._width + line
        if (spare := numbers >= self._length).any():  # the grid has a few cells too many, and those lead on
            numbers[spare] = self.at(numbers[spare])
        return numbers
