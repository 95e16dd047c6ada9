"""Keeps the recent replies of the sessions that a dashboard is showing, and of no others."""

from collections import deque
from time import perf_counter
from typing import Any

from prometheus_client import Gauge

from nextgaze.core.messages import Message
from nextgaze.core.protocol import Prediction, Status
from nextgaze.core.scoring import Scores
from nextgaze.serving.service import Service
from nextgaze.serving.sessions import LiveSession

PAGE_SIZE = 5
MAX_WATCHED = 8 * PAGE_SIZE
_FORGET_S = 2.0
_MAX_KEPT = 256  # a 1 kHz tracker's replies from one poll to the next

Angles = tuple[float, float]
Reply = tuple[float, float, Status, Angles, Angles, float, float, float]
"""A reply is the server's time in seconds, the session's time in ms, the status, θ and φ of the
last gaze and of the prediction, `radius_deg`, `horizon_ms` and `server_ms`."""


class _Trace:
    """Holds one session's latest replies and scores. The page does all the arithmetic."""

    def __init__(self, session: LiveSession) -> None:
        self._started_s = self.polled_s = perf_counter()
        self._replies: deque[Reply] = deque(maxlen=_MAX_KEPT)
        self._scores: deque[tuple[Any, ...]] = deque(maxlen=4 * _MAX_KEPT)
        self._session = session
        session.core.scorer.on_scores.append(self._scored)
        session.taps.append(self)

    def accepted(self, message: Message, arrived_s: float) -> None:
        pass

    def answered(self, prediction: Prediction) -> None:
        theta, phi = prediction["theta"], prediction["phi"]
        theta_step, phi_step = prediction["delta"]
        self._replies.append((
            perf_counter(), self._session.core.clock.ms, prediction["status"],
            (theta - theta_step, phi - phi_step), (theta, phi),
            prediction["radius_deg"], prediction["horizon_ms"], prediction["timing"]["server_ms"],
        ))  # fmt: skip

    def closed(self) -> None:
        self.polled_s -= _FORGET_S

    def detach(self) -> None:
        self._session.core.scorer.on_scores.remove(self._scored)
        self._session.taps = [tap for tap in self._session.taps if tap is not self]

    def poll(self, since_s: float) -> dict[str, Any]:
        """Returns what is newer than `since_s`. No reply after `from_s` is missing from that."""
        self.polled_s, config = perf_counter(), self._session.core.config
        kept_s = self._replies[0][0] if len(self._replies) == _MAX_KEPT else self._started_s
        return {
            "id": self._session.id,
            "transport": self._session.transport,
            "from_s": max(since_s, kept_s),
            "label": config.label,
            "coverage": config.coverage,
            "visible_coverage": config.visible_coverage,
            "replies": [reply for reply in self._replies if reply[0] > since_s],
            "scores": [score for score in self._scores if score[0] > since_s],
        }

    def _scored(self, scores: Scores) -> None:
        now_s = perf_counter()
        self._scores += (
            (now_s, *score) for score in zip(*(s.tolist() for s in scores), strict=True)
        )


class Watch:
    def __init__(self, service: Service) -> None:
        self._live = service.sessions
        self._traces: dict[LiveSession, _Trace] = {}  # the last polled comes last
        service.on_tick.append(self._forget)
        Gauge(
            "nextgaze_watched_sessions",
            "Sessions that a dashboard is showing",
            registry=service.metrics.registry,
        ).set_function(self._traces.__len__)

    def poll(self, match: str, page: int, since_s: float) -> dict[str, Any]:
        """Returns a page of the sessions whose id or label has `match`, in either case."""
        found = [session for live in self._live.values() for session in live.values()]
        if match := match.casefold():
            found = [s for s in found if match in f"{s.id}\n{s.core.config.label}".casefold()]
        page = min(page, max(len(found) - 1, 0) // PAGE_SIZE)
        shown = found[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
        return {
            "now_s": perf_counter(),
            "found": len(found),
            "page": page,
            "page_size": PAGE_SIZE,
            "sessions": [self._trace(session).poll(since_s) for session in shown],
        }

    def _trace(self, session: LiveSession) -> _Trace:
        traces = self._traces
        traces[session] = traces.pop(session) if session in traces else _Trace(session)
        if len(traces) > MAX_WATCHED:
            traces.pop(next(iter(traces))).detach()
        return traces[session]

    def _forget(self) -> None:
        oldest_s = perf_counter() - _FORGET_S
        for session, trace in list(self._traces.items()):
            if trace.polled_s < oldest_s:
                self._traces.pop(session).detach()
