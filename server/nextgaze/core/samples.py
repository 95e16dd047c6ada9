"""Reads a message's JSON into samples, or says which field is wrong and why."""

from contextlib import suppress
from typing import Annotated, Any, get_type_hints

import msgspec
from pydantic_core import from_json

from nextgaze.core.errors import ProtocolError, quoted
from nextgaze.core.protocol import LEAST_SEQ, MOST_SEQ, Sample

_Samples: Any = Sample | Annotated[list[Sample], msgspec.Meta(min_length=1)]
_FIELDS = get_type_hints(Sample, include_extras=True)
_LONG_BYTES = 2**18  # such a message is mostly base64, which pydantic's parser crosses faster
_decode = msgspec.json.Decoder(_Samples).decode


def read_samples(json: bytes) -> list[Sample]:
    try:
        read = _decode(json) if len(json) < _LONG_BYTES else _read_in_two_passes(json)
    except (msgspec.DecodeError, UnicodeDecodeError):
        read = _read_in_two_passes(json)
    return read if type(read) is list else [read]


def wrong_field(field: str, came: str) -> str:
    return f"{field}: {came}, expected {_FIELDS[field].__metadata__[0].description}"


def _read_in_two_passes(json: bytes) -> Any:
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
    can_echo = type(seq) is int and LEAST_SEQ <= seq <= MOST_SEQ
    raise ProtocolError("invalid_sample", where + _explain(wrong), seq if can_echo else None)


def _explain(sent: object) -> str:
    if not isinstance(sent, dict):
        return f"got {quoted(sent)}, expected a sample or an array of samples"
    for field, value in sent.items():
        if field not in _FIELDS:
            return f"unknown field {quoted(field)}; expected one of {', '.join(_FIELDS)}"
        if not _fits(value, _FIELDS[field]):
            return wrong_field(field, f"got {quoted(value)}")
    return wrong_field("gaze", "missing")


def _fits(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True
