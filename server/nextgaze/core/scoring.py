"""Scores each prediction when the true gaze for its time arrives."""

from collections.abc import Callable
from heapq import heappop, heappush

from nextgaze.core.geometry import Vector, angle_deg, direction
from nextgaze.core.radius import Radius

Score = tuple[float, float, float]
"""The prediction's error, hold-last's error and the radius, in degrees."""

_MOST_WAITING = 256  # a 1 kHz tracker has 100 predictions waiting at the longest horizon


class Scorer:
    def __init__(self, radius: Radius) -> None:
        self.on_score: Callable[[Score], object] | None = None
        self._radius = radius
        self._waiting: list[tuple[float, Vector, Vector, float]] = []
        self._before: tuple[float, float] | None = None
        self._before_ms = 0.0
        self._newest: tuple[float, tuple[float, float] | None] | None = None

    def expect(self, ms: float, predicted: Vector, held: Vector, radius_deg: float) -> None:
        if len(self._waiting) < _MOST_WAITING:
            heappush(self._waiting, (ms, predicted, held, radius_deg))

    def observe(self, ms: float, angles: tuple[float, float] | None) -> None:
        """Notes a sample, to be scored against once its reply has left or the next has come."""
        if self._newest:
            self.score()
        self._newest = ms, angles

    def score(self) -> None:
        """Scores what has come due against the gaze interpolated to its time, if there is any."""
        if not self._newest:
            return
        (ms, angles), self._newest = self._newest, None
        waiting, before, before_ms = self._waiting, self._before, self._before_ms
        while waiting and waiting[0][0] <= ms:
            due_ms, predicted, held, radius_deg = heappop(waiting)
            if angles and before and due_ms > before_ms:
                share = (due_ms - before_ms) / (ms - before_ms)
                truth = direction(
                    before[0] + share * (angles[0] - before[0]),
                    before[1] + share * (angles[1] - before[1]),
                )
                error_deg = angle_deg(predicted, truth)
                self._radius.learn(error_deg, radius_deg)
                if self.on_score:
                    self.on_score((error_deg, angle_deg(held, truth), radius_deg))
        self._before, self._before_ms = angles, ms

    def restart(self) -> None:
        self.score()
        self._waiting.clear()
        self._before = None
