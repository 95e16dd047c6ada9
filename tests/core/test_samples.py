import json
from math import isnan

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextgaze.core.errors import ProtocolError
from nextgaze.core.messages import MessageReader
from nextgaze.core.protocol import Config, MessageLimits, Sample


class FieldReader(MessageReader):
    def _check(self, *_):
        """These tests are of each sample's own fields."""


def read_samples(json):
    return FieldReader(Config(), None, MessageLimits()).parse(json).samples


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["NaN", "1"])
values = scalars | st.lists(scalars, max_size=5) | st.lists(st.floats(), min_size=2, max_size=4)
samples = st.dictionaries(st.sampled_from([*Sample.__struct_fields__, "x"]), values, max_size=3)


@pytest.mark.parametrize("closed", [b"NaN", b"Infinity", b"-Infinity", b"1e999"])
def test_a_number_that_is_not_finite_leaves_the_other_fields_whole(closed):
    (sample,) = read_samples(b'{"t": 1767225600000000001, "gaze": [%b, 2], "seq": 3}' % closed)
    assert (sample.t, sample.gaze[1], sample.seq) == (1767225600000000001, 2, 3)
    assert isnan(sample.gaze[0] * 0)


def test_a_long_message_is_read_like_a_short_one():
    sent = {"t": 2**62 + 1, "gaze": [1, "NaN"], "frame": "QUJD" * 100_000}
    assert read_samples(json.dumps(sent).encode()) == [Sample(**sent)]


@settings(max_examples=500)
@given(samples)
def test_a_sample_is_read_the_same_beside_a_closed_eye_or_refused_by_a_fields_name(fields):
    sent = {"gaze": [1, 2]} | fields
    beside = json.dumps([{"gaze": [float("nan"), 0]}, sent]).encode()
    try:
        (alone,) = read_samples(json.dumps(sent).encode())
    except ProtocolError as refusal:
        alone = str(refusal)
    if isinstance(alone, Sample):
        assert msgspec.json.encode(read_samples(beside)[1]) == msgspec.json.encode(alone)
    else:
        assert alone.startswith((*(f"{field}: got" for field in fields), "unknown field 'x'"))
        with pytest.raises(ProtocolError) as raised:
            read_samples(beside)
        assert str(raised.value) == f"sample 1: {alone}"


@settings(max_examples=500)
@given(st.integers(0, 60), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_json_is_refused_or_read_whole(at, cut, junk):
    whole = b'[{"t": 1.5, "gaze": [NaN, 2], "frame": "QUJD", "seq": 7}]'
    try:
        outcome = {type(each) for each in read_samples(whole[:at] + junk + whole[at + cut :])}
    except ProtocolError as refusal:
        outcome = refusal.code
    assert outcome in ({Sample}, "invalid_sample")
