"""A shuffle of which any part can be worked out alone, so that no epoch or resume waits for the whole of it."""

import math
from typing import Any

import numpy as np

from airflow_pipeplugin.workers.seeds import lasting_generator

ONE_ROW = 4096  # up to this length, every order is equally likely
STRETCH = 8192  # places that are worked out together, as a call costs as much as a thousand of them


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
        self._first, self._stretch = 0, np.arange(0)

    def between(self, start: int, stop: int) -> Any:
        """The numbers at these places."""
        if not self._first <= start <= stop <= self._first + len(self._stretch):
            places = np.arange(start, min(max(stop, start + STRETCH), self._length))
            self._first, self._stretch = start, self._at(places)
        return self._stretch[start - self._first : stop - self._first]

    def _at(self, places: Any) -> Any:
        moving = places // self._width  # several times faster than divmod
        line = places - moving * self._width
        for shifts, shuffled in self._rounds:
            moving, line = line, shuffled.take(moving + shifts.take(line))
        numbers = moving * self._width + line
        if (spare := numbers >= self._length).any():  # the grid has a few cells too many, and those lead on
            numbers[spare] = self._at(numbers[spare])
        return numbers
