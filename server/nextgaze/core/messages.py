"""Turns what a client sent into checked samples and scaled frames. It changes no session."""

from contextlib import suppress
from typing import Annotated, Any, get_type_hints

import msgspec
import pybase64
from msgspec import UNSET, Struct
from pydantic_core import from_json

from nextgaze.core.errors import ProtocolError, quoted
from nextgaze.core.frames import Picture, PictureReader, Source
from nextgaze.core.manifest import FrameInput
from nextgaze.core.protocol import LENGTH, MAX_SEQ, MIN_SEQ, Buffer, Config, MessageLimits, Sample

_MAX_COMMAS = 15  # in a sample that has every field, with the one that follows it
_MIN_FRAMES = 16  # of an array's newest frames are decoded, however large they are
_COUNTED_FROM_BYTES = 65536
_LONG_BYTES = 2**18  # such a message is mostly base64, which pydantic's parser crosses faster

_Samples: Any = Sample | Annotated[list[Sample], msgspec.Meta(min_length=1)]
_FIELDS = get_type_hints(Sample, include_extras=True)
_decode = msgspec.json.Decoder(_Samples).decode


class Message(Struct, gc=False):
    """Checked samples, and their frames by sample index: as sent, and then as decoded."""

    samples: list[Sample]
    sources: dict[int, Source]
    pictures: dict[int, Picture]
    pixels: int = 0
    """Of all the frames, which is what decoding costs."""
    added: int = 0
    """How many of the samples the session has added so far."""


def unpack(data: bytes) -> tuple[bytes, Buffer]:
    """The JSON of a binary message, and its frame without a copy, which is empty if it has none."""
    size = len(data)
    end = 4 + (LENGTH.unpack_from(data)[0] if size >= 4 else 0)
    if end > size:
        raise ProtocolError(
            "invalid_sample",
            f"the binary message has {size} bytes, but its length prefix asks for {end}; "
            "expected four little-endian bytes with the JSON's length, the JSON, then the frame",
        )
    return data[4:end], memoryview(data)[end:] if end < size else b""


class MessageReader:
    """Reads one session's messages. It holds no changing state, so any thread may call it."""

    __slots__ = ("_max_pixels", "_max_samples", "_needs_head", "pictures")

    def __init__(self, config: Config, wanted: FrameInput | None, limits: MessageLimits) -> None:
        self._max_samples, self._max_pixels = limits.samples, limits.frame_pixels
        self._needs_head = config.gaze_space == "world"
        self.pictures = PictureReader(config.frame, wanted, limits)

    def parse(self, json: bytes, frame: Buffer = b"") -> Message:
        """Checks everything but the inside of encoded frames. `frame` is the last sample's."""
        if len(json) > _COUNTED_FROM_BYTES:
            self._refuse_crowded(json)
        try:
            sent = _decode(json) if len(json) < _LONG_BYTES else _parse_in_two_passes(json)
        except (msgspec.DecodeError, UnicodeDecodeError):
            sent = _parse_in_two_passes(json)
        samples = sent if type(sent) is list else [sent]
        message, seq = Message(samples, {}, {}), samples[-1].seq
        if seq and not MIN_SEQ <= seq <= MAX_SEQ:
            raise ProtocolError("invalid_sample", _wrong_field("seq", f"got {quoted(seq)}"))
        try:
            self._check(message, frame)
        except ProtocolError as refusal:
            refusal.seq = seq
            raise
        return message

    def decode(self, message: Message) -> Message:
        """Decodes and scales the message's frames, which is the slow part, and returns it."""
        try:
            for index, source in message.sources.items():
                message.pictures[index] = self.pictures.read(source)
        except ProtocolError as refusal:
            refusal.seq = message.samples[-1].seq
            raise
        return message

    def _refuse_crowded(self, json: bytes) -> None:
        """Parsing megabytes of values would stall every session, so they are counted first."""
        at = 0
        for _ in range(_MAX_COMMAS * self._max_samples + 1):
            # `find` crosses a frame's base64 many times faster than `count` does.
            if not (at := json.find(b",", at) + 1):
                return
        raise ProtocolError(
            "too_large",
            f"the message holds more values than {self._max_samples} samples can; send fewer",
        )

    def _check(self, message: Message, attached: Buffer) -> None:
        samples = message.samples
        if len(samples) > self._max_samples:
            raise ProtocolError(
                "too_large",
                f"the array has {len(samples)} samples; the limit is {self._max_samples}",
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
                self._add_frame(message, index, _from_base64(sample.frame))
        if attached:
            if sample.frame:
                raise ProtocolError(
                    "invalid_frame", "frame: got one in the JSON and one beside it; expected one"
                )
            self._add_frame(message, index, attached)

    def _add_frame(self, message: Message, index: int, data: Buffer) -> None:
        """Passes over the oldest frames of an array that has more pixels than one frame may."""
        _, width, height = message.sources[index] = self.pictures.check(data)
        message.pixels += width * height
        while message.pixels > self._max_pixels and len(message.sources) > _MIN_FRAMES:
            _, width, height = message.sources.pop(next(iter(message.sources)))
            message.pixels -= width * height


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


def _wrong_field(field: str, came: str) -> str:
    return f"{field}: {came}, expected {_FIELDS[field].__metadata__[0].description}"


def _parse_in_two_passes(json: bytes) -> Any:
    """Explains faults, and takes the bare NaN that engines write but msgspec won't parse."""
    try:
        sent = from_json(json)
    except ValueError as cause:
        raise ProtocolError("invalid_sample", f"Invalid JSON: {cause}") from None
    with suppress(msgspec.ValidationError):
        return msgspec.convert(sent, _Samples)
    where, last, wrong = "", sent, sent
    if isinstance(sent, list) and sent:
        index = next(index for index, each in enumerate(sent) if not _fits(each, Sample))
        where, last, wrong = f"sample {index}: ", sent[-1], sent[index]
    seq = last.get("seq") if isinstance(last, dict) else None
    can_echo = type(seq) is int and MIN_SEQ <= seq <= MAX_SEQ
    raise ProtocolError("invalid_sample", where + _explain(wrong), seq if can_echo else None)


def _explain(sent: object) -> str:
    if not isinstance(sent, dict):
        return f"got {quoted(sent)}, expected a sample or an array of samples"
    for field, value in sent.items():
        if field not in _FIELDS:
            return f"unknown field {quoted(field)}; expected one of {', '.join(_FIELDS)}"
        if not _fits(value, _FIELDS[field]):
            return _wrong_field(field, f"got {quoted(value)}")
    return _wrong_field("gaze", "missing")


def _fits(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True
