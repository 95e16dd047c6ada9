"""One headset's state. A message takes four steps: `accept`, `ask`, `answer` and `settle`.

The model runs between `ask` and `answer`. It reads nothing but the `Job`, and is the only part that
may happen on another thread.
"""

from math import log

from msgspec import Struct

from nextgaze.core.clock import LATE, RESTART, Clock
from nextgaze.core.config import Config
from nextgaze.core.errors import ProtocolError
from nextgaze.core.foveae import Foveae
from nextgaze.core.frames import FrameRing, Window
from nextgaze.core.geometry import AXES, direction, read_gaze, read_rotation
from nextgaze.core.history import WINDOW, History
from nextgaze.core.limits import MessageLimits
from nextgaze.core.manifest import Manifest
from nextgaze.core.message import Message, MessageReader
from nextgaze.core.pictures import Picture, Source
from nextgaze.core.protocol import Prediction, Sample, Status
from nextgaze.core.radius import Radius
from nextgaze.core.scoring import Scorer

_PAUSE_MS = 1000.0
_FURTHEST_DEG = 85.0  # a step past this is no eye's, and past 90° θ and φ mean nothing


class Job(Struct, gc=False):
    """A snapshot of a session for one run of the model, which sets `features` and `output`."""

    gaze: bytes
    head: bytes
    features: bytes
    query: bytes
    from_frames: bool
    """They stand in for a missing pose."""
    ring: FrameRing
    seq: int | None
    t: int | float
    ms: float
    horizon_ms: float
    held: tuple[float, float]
    status: Status = "ok"
    uses_model: bool = False
    """Or else the reply is the last gaze."""
    radius_deg: float = 0.0
    unread: tuple[Window, ...] = ()
    frame_count: int = 0
    output: tuple[float, ...] = ()
    """The steps in θ and φ, and the spread."""


class Session:
    def __init__(
        self, manifest: Manifest, config: Config, limits: MessageLimits | None = None
    ) -> None:
        if config.horizon_ms > manifest.max_horizon_ms:
            raise ProtocolError(
                "invalid_config",
                f"horizon_ms: got {config.horizon_ms:g}, expected 0 to {manifest.max_horizon_ms:g}",
            )
        self.config = config
        self.reader = MessageReader(config, manifest.frame, limits or MessageLimits())
        self.clock = Clock(config.time_unit)
        self.history = History()
        self.frames = FrameRing(manifest.frame)
        self._log_odds = log(config.coverage / (1 - config.coverage))
        self._frames_stand_in = bool(
            manifest.frame and manifest.frame.stands_in_for_pose and not manifest.needs_frames
        )
        self._radius = Radius(config.coverage)
        self.scorer = Scorer(self._radius)
        self._manifest = manifest
        self._needs_frames = manifest.needs_frames
        self._usual_horizon_ms, self._delay_ms = config.horizon_ms, config.tracker_delay_ms
        self._reach_ms = manifest.max_horizon_ms
        self._axes = AXES[config.axes]
        self._in_world = config.gaze_space == "world"
        self._foveae = Foveae(config) if config.views else None
        self._expected_ms = -1.0

    def accept(self, message: Message, now_s: float) -> None:
        """Enters a message that arrived at `now_s`, on any clock that doesn't go back."""
        self.clock.check_unit(message.samples)
        for index, sample in enumerate(message.samples):
            self.enter(sample, message.pictures.get(index), now_s, message.sources.get(index))

    def ask(self, sample: Sample) -> Job:
        """The job that answers the newest accepted message, given that message's last sample."""
        history, ring, clock = self.history, self.frames, self.clock
        horizon_ms = self._horizon_ms(sample)
        frame_age_ms = None if history.has_turns else ring.age_ms(clock.ms)
        query = history.query(clock.ms, horizon_ms, self._log_odds, frame_age_ms)
        job = Job(
            history.gaze, history.head, ring.features, query, frame_age_ms is not None, ring,
            sample.seq, clock.t, clock.ms, horizon_ms, history.last_good or (0.0, 0.0),
        )  # fmt: skip
        if not history.has_gaze:
            job.status = "gaze_lost"
        elif history.count < WINDOW or (self._needs_frames and ring.count < WINDOW):
            job.status = "warming_up"
        elif clock.tiny_gaps < WINDOW - 1:
            job.uses_model, job.radius_deg = True, self._radius.least(history)
            # Frames that can have no effect wait in the ring, and are read once the pose is stale.
            if not (self._frames_stand_in and history.has_turns):
                job.unread, job.frame_count = tuple(ring.unread), ring.count
            return job
        job.radius_deg = self._radius.around_last_gaze(history, horizon_ms)
        return job

    def answer(self, job: Job) -> Prediction:
        """The reply, once the model has run the job."""
        if not job.output:
            raise ProtocolError(
                "inference_failed", "the model failed on this run; the sample is kept", job.seq
            )
        theta, phi = held_theta, held_phi = job.held
        theta_step, phi_step, spread_deg = job.output
        if job.unread:
            job.ring.store(job.features, job.frame_count)
        radius_deg = job.radius_deg
        if job.uses_model:
            if abs(theta + theta_step) < _FURTHEST_DEG:
                theta += theta_step
            if abs(phi + phi_step) < _FURTHEST_DEG:
                phi += phi_step
            radius_deg = self._radius.around_prediction(spread_deg, radius_deg)
        x, y, z = gaze = direction(theta, phi)
        prediction: Prediction = {
            "seq": job.seq,
            "t": job.t,
            "horizon_ms": job.horizon_ms,
            "status": job.status,
            "theta": theta,
            "phi": phi,
            "delta": [theta - held_theta, phi - held_phi],
            "direction": [*self._axes.back(x, y, z)],
            "radius_deg": radius_deg,
            "skipped": 0,
        }
        if self._foveae:
            prediction["foveae"] = self._foveae.project(gaze, radius_deg)
        return prediction

    def settle(self, job: Job, prediction: Prediction) -> None:
        """Learns from the newest sample and notes this prediction, after the reply has left."""
        self.history.trends.learn()
        self.scorer.score()
        if job.uses_model and job.ms != self._expected_ms:  # a repeated sample counts once
            self._expected_ms = job.ms
            self.scorer.expect(
                job.ms + job.horizon_ms,
                direction(prediction["theta"], prediction["phi"]),
                direction(*job.held),
                prediction["radius_deg"],
            )

    def enter(
        self, sample: Sample, picture: Picture | None, now_s: float, source: Source | None = None
    ) -> None:
        """One step of `accept`. Without a `picture`, one is read from `source` if it is needed."""
        clock = self.clock
        gap_ms = clock.advance(sample.t, now_s)
        if gap_ms == RESTART:
            old, self.history = self.history, History(self.history.last_good)
            self.history.lost_ms = old.lost_ms + _PAUSE_MS  # the last gaze is older still
            self.frames = FrameRing(self._manifest.frame)
            self.scorer.restart()
        is_new = gap_ms != LATE

        pose = read_rotation(sample.head or None, self._axes)
        if pose and sample.head_t:
            self.history.add_pose(pose, clock.ms_at(sample.head_t))
        elif is_new:
            self.history.add_pose(pose, clock.ms)

        if pose and self._frames_stand_in and self.history.has_turns:
            # A lost pose is trusted for 0.12 s more, which is time enough to fill the ring again.
            if self.frames.count:
                self.frames = FrameRing(self._manifest.frame)
        elif picture := picture or (source and self.reader.pictures.read(source)):
            if sample.frame_t:
                self.frames.add(picture, clock.ms_at(sample.frame_t))
            elif is_new:
                self.frames.add(picture, clock.ms)
        elif is_new and self._needs_frames:
            self.frames.repeat()

        if is_new:
            angles = read_gaze(sample.gaze, pose, self._axes, self._in_world)
            self.history.add_gaze(angles, 0.0 if gap_ms == RESTART else gap_ms)
            self.scorer.observe(clock.ms, angles)

    def _horizon_ms(self, sample: Sample) -> float:
        if self._needs_frames:
            return self.clock.usual_gap_ms()
        if sample.target_t is not None:
            asked_ms = max((sample.target_t - self.clock.t) * self.clock.unit_ms, 0.0)
        elif sample.horizon_ms is not None:
            asked_ms = sample.horizon_ms
        else:
            asked_ms = self._usual_horizon_ms
        asked_ms += self._delay_ms
        return asked_ms if asked_ms < self._reach_ms else self._reach_ms
