"""Prometheus metrics. None is labelled by session, and none holds a gaze point.

A Prometheus histogram takes a lock and a microsecond or two for each value. So the hot path only
appends to lists, which `fold` counts in bulk a few times a second.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from struct import Struct
from typing import get_args

import numpy as np
import orjson
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nextgaze.core.errors import HTTP_STATUS, ProtocolError
from nextgaze.core.protocol import Config, Status
from nextgaze.core.scoring import Rivals, Scores

_STAGES = ("read", "queue", "inference", "server", "total")
pack_stages = Struct(f"{len(_STAGES)}d").pack
_SECONDS = (
    10e-6, 25e-6, 50e-6, 75e-6, 100e-6, 150e-6, 250e-6, 500e-6,
    0.001, 0.002, 0.004, 0.008, 0.011, 0.016, 0.033, 0.1, 0.5,
)  # fmt: skip
_DEGREES = (0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 40)
_SESSIONS = (1, 2, 4, 8, 16, 32, 64)
_FOVEA_DEG = Config().fovea_deg
_KEPT = 1 - 1 / 240  # of the region's counts at each fold with scores: they span about a minute


class _Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = np.append(bounds, np.inf)
        self._counts = np.zeros(len(self._bounds), np.int64)  # of the values up to each bound
        self._sum = 0.0

    def add(self, values: Sequence[float] | np.ndarray) -> None:
        ordered = np.sort(values)
        self._counts += ordered.searchsorted(self._bounds, "right")
        self._sum += float(ordered.sum())

    def export(self, family: HistogramMetricFamily, *labels: str) -> HistogramMetricFamily:
        buckets = zip(map(floatToGoString, self._bounds), self._counts.tolist(), strict=True)
        family.add_metric(labels, list(buckets), self._sum)
        return family


class Metrics(Collector):
    def __init__(self) -> None:
        self.stages_ms = bytearray()  # `pack_stages` of each prediction
        self._skipped_waits_s: list[float] = []
        self.add_skipped = self._skipped_waits_s.extend
        self._scores: list[Scores] = []
        self.add_scores = self._scores.append
        self.batch_sizes: list[int] = []
        self.predictions = dict.fromkeys(get_args(Status), 0)
        self.errors = Counter(dict.fromkeys(HTTP_STATUS, 0))
        self.dropped = Counter(dict.fromkeys(("slow", "not_reading", "too_many"), 0))
        self._skipped = self.shed = 0
        self.registry = CollectorRegistry()
        """Gauges register here."""
        self._latency = {stage: _Histogram(_SECONDS) for stage in _STAGES}
        self._error = {predictor: _Histogram(_DEGREES) for predictor in ("model", "hold_last")}
        self._radius = _Histogram(_DEGREES)
        self._batch = _Histogram(_SESSIONS)
        self._covered = 0
        self._rivals = Rivals()
        self._region = np.zeros(4)  # frames, their area, visible frames, and those of them covered
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def refuse(self, refusal: ProtocolError) -> bytes:
        """Counts an error, and returns its JSON."""
        self.errors[refusal.code] += 1
        return orjson.dumps(refusal.reply())

    def text(self) -> bytes:
        self.fold()
        return generate_latest(self.registry)

    def fold(self) -> None:
        if self.batch_sizes or self.stages_ms:
            stages_s = np.frombuffer(self.stages_ms).reshape(-1, len(_STAGES)).T / 1e3
            for histogram, values_s in zip(self._latency.values(), stages_s, strict=True):
                histogram.add(values_s)
            self._latency["total"].add(self._skipped_waits_s)
            self._skipped += len(self._skipped_waits_s)
            self._batch.add(self.batch_sizes)
            for values in (self.stages_ms, self._skipped_waits_s, self.batch_sizes):
                values.clear()
        if self._scores:
            scores = Scores(*map(np.concatenate, zip(*self._scores, strict=True)))
            self._scores.clear()
            self._error["model"].add(scores.error_deg)
            self._error["hold_last"].add(scores.hold_last_deg)
            self._radius.add(scores.radius_deg)
            is_held, is_visible = scores.error_deg <= scores.radius_deg, scores.is_visible
            self._covered += int(is_held.sum())
            area_deg2 = np.pi * np.square(scores.radius_deg + _FOVEA_DEG).sum()
            self._region *= _KEPT
            self._region += len(is_held), area_deg2, is_visible.sum(), is_held[is_visible].sum()
            self._rivals.counts *= _KEPT
            self._rivals.add(scores)

    def collect(self) -> Iterator[Metric]:
        latency = _histogram("latency_seconds", "Time spent on a message", "stage")
        for stage, histogram in self._latency.items():
            histogram.export(latency, stage)
        yield latency
        error = _histogram("prediction_error_degrees", "Angle to the true gaze", "predictor")
        for predictor, histogram in self._error.items():
            histogram.export(error, predictor)
        yield error
        yield self._radius.export(_histogram("radius_degrees", "Radius of scored predictions"))
        yield self._batch.export(_histogram("batch_size", "Sessions in one run of the model"))
        yield CounterMetricFamily(
            "nextgaze_covered_predictions", "Scored predictions whose radius held", self._covered
        )
        yield CounterMetricFamily(
            "nextgaze_skipped_messages", "Messages passed over for a newer one", self._skipped
        )
        yield CounterMetricFamily("nextgaze_shed_sessions", "Closed in an overload", self.shed)
        yield from self._collect_region()
        yield _counter("predictions", "Predictions sent", "status", self.predictions)
        yield _counter("errors", "Errors sent", "code", self.errors)
        yield _counter("dropped_connections", "Connections cut at a limit", "reason", self.dropped)

    def _collect_region(self) -> Iterator[Metric]:
        frames, area_deg2, visible, covered = self._region
        if visible:
            text = "Share of the last minute's frames outside saccades that the radius held"
            yield GaugeMetricFamily("nextgaze_visible_coverage", text, covered / visible)
            text = "Mean area with a 5° fovea, beside rivals sized for the same visible coverage"
            family = GaugeMetricFamily("nextgaze_area_square_degrees", text, labels=["region"])
            areas = area_deg2 / frames, *self._rivals.areas_deg2(covered / visible, _FOVEA_DEG)
            for region, area in zip(("model", "fixed_circle", "speed_rule"), areas, strict=True):
                family.add_metric([region], area)
            yield family


def _histogram(name: str, text: str, *labels: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(f"nextgaze_{name}", text, labels=labels)


def _counter(name: str, text: str, label: str, counts: dict[str, int]) -> CounterMetricFamily:
    family = CounterMetricFamily(f"nextgaze_{name}", text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
