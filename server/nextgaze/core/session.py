"""One headset's state. A message takes three steps: `accept`, `ask` and `answer`.

The model runs on the session's `history` between `ask` and `answer`. That is the only part that may
happen on another thread, and the session must be left alone meanwhile.
"""

from collections.abc import Callable
from math import log

from nextgaze.core.calibration import Calibration, Scorer, unsure_radius_deg
from nextgaze.core.clock import LATE, RESTART, Clock
from nextgaze.core.errors import ProtocolError
from nextgaze.core.foveae import Foveae
from nextgaze.core.frames import Picture
from nextgaze.core.geometry import AXES, Angles, direction, read_gaze, read_rotation
from nextgaze.core.history import HUNG_MS, History
from nextgaze.core.manifest import WINDOW, Manifest
from nextgaze.core.messages import Message, MessageReader
from nextgaze.core.protocol import Config, MessageLimits, Prediction, Sample, Status, Timing

_PAUSE_MS = 1000.0
_MAX_ANGLE_DEG = 85.0  # a step past this is no eye's, and past 90° θ and φ mean nothing
_UNTIMED = Timing(queue_ms=0.0, inference_ms=0.0, server_ms=0.0)  # the core reads no clock


class Session:
    __slots__ = (
        "_axes", "_delay_ms", "_foveae", "_horizon_ms", "_in_world", "_is_visible", "_log_odds",
        "_manifest", "_max_horizon_ms", "_needs_frames", "_new_history", "_seq",
        "_usual_horizon_ms", "calibration", "clock", "config", "history", "reader", "scorer",
    )  # fmt: skip

    def __init__(
        self,
        manifest: Manifest,
        config: Config,
        limits: MessageLimits | None = None,
        new_history: Callable[[Manifest, Angles | None], History] = History,
    ) -> None:
        """A model opens its own sessions, with the kind of history that it reads."""
        if config.horizon_ms > manifest.max_horizon_ms:
            raise ProtocolError(
                "invalid_config",
                f"horizon_ms: got {config.horizon_ms:g}, expected 0 to {manifest.max_horizon_ms:g}",
            )
        self.config = config
        self.reader = MessageReader(config, manifest.frame, limits or MessageLimits())
        self.clock = Clock(config.time_unit)
        self.history = new_history(manifest, None)
        self.calibration = Calibration(config, manifest.falls_back)
        self.scorer = Scorer(self.calibration)
        self._new_history = new_history
        self._manifest = manifest
        self._foveae = Foveae(config) if config.views else None
        self._axes = AXES[config.axes]
        # A pydantic model's attributes are slow to read, so the hot path has copies.
        self._needs_frames, self._max_horizon_ms = manifest.needs_frames, manifest.max_horizon_ms
        self._usual_horizon_ms, self._delay_ms = config.horizon_ms, config.tracker_delay_ms
        self._in_world = config.gaze_space == "world"
        self._log_odds = log(config.target_coverage / (1 - config.target_coverage))
        self._is_visible = config.visible_coverage is not None
        self._seq: int | None = None
        self._horizon_ms = 0.0

    def accept(self, message: Message, now_s: float, limit: int = 2**30) -> bool:
        """Adds up to `limit` more of a message's samples, and returns whether that was all.

        `now_s` is when the message arrived, on any clock that doesn't go back.
        """
        samples, index = message.samples, message.added
        if not index:
            self.clock.check_unit(samples)
        for sample in samples[index : index + limit]:
            self.add(sample, message.pictures.get(index), now_s)
            index += 1
        message.added = index
        return index == len(samples)

    def add(self, sample: Sample, picture: Picture | None, now_s: float) -> None:
        """Adds one sample. Of a late one, only a pose or frame with its own time can count."""
        clock, history = self.clock, self.history
        gap_ms = clock.advance(sample.t, now_s)
        is_new = gap_ms != LATE
        if gap_ms == RESTART:
            lost_ms, gap_ms = history.lost_ms + _PAUSE_MS, 0.0  # the last gaze is older still
            self.history = history = self._new_history(self._manifest, history.last_good)
            history.lost_ms = lost_ms

        pose = read_rotation(sample.head, self._axes) if sample.head else None
        if pose and sample.head_t:
            history.add_pose(pose, clock.ms_at(sample.head_t))
        elif is_new:
            history.add_pose(pose, clock.ms)
        if picture and sample.frame_t:
            history.add_frame(picture, clock.ms_at(sample.frame_t))
        elif picture and is_new:
            history.add_frame(picture, clock.ms)
        if is_new:
            gaze = read_gaze(sample.gaze, pose, self._axes, self._in_world)
            history.add_gaze(gaze, gap_ms, clock.ms)
            self.scorer.add_sample(gaze, clock.ms)

    def ask(self, sample: Sample) -> None:
        """Gets the history ready for the model, given the last sample of the newest message."""
        if self._needs_frames:
            horizon_ms = self.history.usual_gap_ms()
        else:
            horizon_ms = self._usual_horizon_ms
            if sample.target_t is not None:
                horizon_ms = max((sample.target_t - self.clock.t) * self.clock.unit_ms, 0.0)
            elif sample.horizon_ms is not None:
                horizon_ms = sample.horizon_ms
            horizon_ms += self._delay_ms
            if horizon_ms > self._max_horizon_ms:
                horizon_ms = self._max_horizon_ms
        self._seq, self._horizon_ms = sample.seq, horizon_ms
        # A hung tracker's gaze is held as it is.
        reach_ms = horizon_ms if self.history.unchanged_ms < HUNG_MS else 0.0
        self.history.ask(reach_ms, self._log_odds, self._is_visible)

    def answer(self) -> Prediction:
        """The reply, once the model has run."""
        history, clock, horizon_ms = self.history, self.clock, self._horizon_ms
        if not history.output:
            raise ProtocolError(
                "inference_failed", "the model failed on this run; the sample is kept", self._seq
            )
        theta_step, phi_step, radius_deg = history.output
        theta, phi = held_theta, held_phi = history.last_good or (0.0, 0.0)
        status: Status = "ok"
        if not history.has_gaze:
            status = "gaze_lost"
        elif history.count < WINDOW or (self._needs_frames and len(history.frames) < WINDOW):
            status, radius_deg = "warming_up", max(radius_deg, unsure_radius_deg(horizon_ms))
        elif clock.tiny_gaps >= WINDOW - 1:  # these times say nothing of the eye's speed
            radius_deg = max(radius_deg, unsure_radius_deg(horizon_ms))
        else:
            gain = self.calibration.gain
            theta_step, phi_step = gain * theta_step, gain * phi_step
            if abs(theta + theta_step) < _MAX_ANGLE_DEG:
                theta += theta_step
            if abs(phi + phi_step) < _MAX_ANGLE_DEG:
                phi += phi_step
        radius_deg = self.calibration.radius_deg(history, radius_deg, horizon_ms, clock.ms)
        x, y, z = gaze = direction(theta, phi)
        prediction: Prediction = {
            "seq": self._seq,
            "t": clock.t,
            "horizon_ms": horizon_ms,
            "status": status,
            "theta": theta,
            "phi": phi,
            "delta": [theta - held_theta, phi - held_phi],
            "direction": [*self._axes.back(x, y, z)],
            "radius_deg": radius_deg,
            "skipped": 0,
            "timing": _UNTIMED,
        }
        if self._foveae:
            prediction["foveae"] = self._foveae.project(gaze, radius_deg)
        self.scorer.add_reply(theta, phi, clock.ms)
        return prediction
