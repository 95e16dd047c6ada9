"""Turns what a client sent into checked samples and scaled frames. Changes no session."""

import pybase64
from msgspec import UNSET, Struct

from nextgaze.core.config import Config
from nextgaze.core.envelope import Buffer
from nextgaze.core.errors import ProtocolError, quoted
from nextgaze.core.limits import MessageLimits
from nextgaze.core.manifest import FrameInput
from nextgaze.core.pictures import Picture, PictureReader, Source
from nextgaze.core.protocol import LEAST_SEQ, MOST_SEQ, Sample
from nextgaze.core.samples import read_samples, wrong_field

RAW_PIXELS_AT_ONCE = 1_000_000
"""Scaling so many takes about half a millisecond, which any thread can spare."""

_MOST_COMMAS = 15  # in a sample that has every field, with the one that follows it
_MOST_FRAMES = 16  # of one array are decoded; older ones would fall out of the ring unused
_COUNTED_FROM_BYTES = 65536


class Message(Struct, gc=False):
    """Checked samples, and their frames by sample index: as sent, then scaled by `read`."""

    samples: list[Sample]
    sources: dict[int, Source]
    pixels: int
    pictures: dict[int, Picture]


class MessageReader:
    """Reads one session's messages. Holds no changing state, so any thread may call it."""

    def __init__(self, config: Config, wanted: FrameInput | None, limits: MessageLimits) -> None:
        self._limits = limits
        self._needs_head = config.gaze_space == "world"
        self.pictures = PictureReader(config.frame, wanted, limits.frame_pixels)
        # A raw frame has no faults left to find, and such a model seldom needs it.
        can_wait = wanted and wanted.stands_in_for_pose and config.frame.format != "encoded"
        self._waiting_pixels = RAW_PIXELS_AT_ONCE if can_wait else 0

    def parse(self, json: bytes, frame: Buffer = b"") -> Message:
        """Checks everything but the inside of encoded frames. `frame` is the last sample's."""
        if len(json) > _COUNTED_FROM_BYTES:
            self._refuse_crowded(json)
        samples = read_samples(json)
        seq = samples[-1].seq
        if seq and not LEAST_SEQ <= seq <= MOST_SEQ:
            raise ProtocolError("invalid_sample", wrong_field("seq", f"got {quoted(seq)}"))
        try:
            return self._check(samples, frame)
        except ProtocolError as refusal:
            refusal.seq = seq
            raise

    def read(self, message: Message) -> Message:
        """Decodes and scales the frames: the slow part, in proportion to `message.pixels`.

        Frames that may never be needed are left for the session to scale, if that is quick.
        """
        if message.pixels <= self._waiting_pixels:
            return message
        try:
            for index, source in message.sources.items():
                message.pictures[index] = self.pictures.read(source)
        except ProtocolError as refusal:
            refusal.seq = message.samples[-1].seq
            raise
        return message

    def _refuse_crowded(self, json: bytes) -> None:
        """Parsing megabytes of values would stall every session, so count them first."""
        most = self._limits.samples
        at = 0
        for _ in range(_MOST_COMMAS * most + 1):
            # `find` crosses a frame's base64 many times faster than `count` does.
            if not (at := json.find(b",", at) + 1):
                return
        raise ProtocolError(
            "too_large", f"the message holds more values than {most} samples can; send fewer"
        )

    def _check(self, samples: list[Sample], attached: Buffer) -> Message:
        sources: dict[int, Source] = {}
        if len(samples) > self._limits.samples:
            raise ProtocolError(
                "too_large",
                f"the array has {len(samples)} samples; the limit is {self._limits.samples}",
            )
        for index, sample in enumerate(samples):
            if sample.t is None:
                _check_untimed(sample, len(samples))
            if sample.target_t is not None and sample.horizon_ms is not None:
                raise ProtocolError("invalid_sample", "got horizon_ms and target_t; expected one")
            if self._needs_head and sample.head is UNSET:
                raise ProtocolError(
                    "invalid_sample", "head: missing; every sample needs it if gaze_space is world"
                )
            if sample.frame:
                sources[index] = self.pictures.check(_from_base64(sample.frame))
                if len(sources) > _MOST_FRAMES:
                    del sources[next(iter(sources))]
        if attached:
            if index in sources:
                raise ProtocolError(
                    "invalid_frame", "frame: got one in the JSON and one beside it; expected one"
                )
            sources[index] = self.pictures.check(attached)
        pixels = 0
        for _, width, height in sources.values():
            pixels += width * height
        return Message(samples, sources, pixels, {})


def _from_base64(text: str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        raise ProtocolError(
            "invalid_frame", f"frame: got {quoted(text)}, expected base64 with no line breaks"
        ) from None


def _check_untimed(sample: Sample, count: int) -> None:
    if count > 1:
        raise ProtocolError("invalid_sample", "t: missing; every sample of an array needs it")
    for field in ("head_t", "frame_t", "target_t"):
        if getattr(sample, field) is not None:
            raise ProtocolError("invalid_sample", f"t: missing; {field} means nothing without it")
