import base64
import json
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextgaze.core.errors import ProtocolError
from nextgaze.core.manifest import FrameInput, Patch
from nextgaze.core.messages import MessageReader, unpack
from nextgaze.core.protocol import MessageLimits, pack, parse_config
from nextgaze.serving.transport.http import split_form
from wire import RAW, headset

WANTED = FrameInput(width=32, height=18, channels=1, window=2, features=1)
SAMPLE = b'{"gaze": [1, 2], "seq": 7}'


def read(message, frame=b"", wanted=WANTED, /, **config):
    reader = MessageReader(parse_config(config), wanted, MessageLimits())
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return reader.decode(reader.parse(text, frame))


def refusal(*arguments, **config):
    with pytest.raises(ProtocolError) as raised:
        read(*arguments, **config)
    return raised.value


def encoded(suffix, size=(128, 71)):
    return cv2.imencode(suffix, cv2.resize(headset()[1][0], size))[1].tobytes()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gaze": [1]}, "gaze: got [1], expected [θ, φ]"),
        ({"gaze": [True, 1]}, "gaze: got [True, 1]"),
        ({"gaze": ["1,5", 1]}, "gaze: got ['1,5', 1]"),
        ({"head": [0, 0, 1]}, "head: got [0, 0, 1]"),
        ({"horizon": 5}, "unknown field 'horizon'; expected one of gaze, t"),
        ({"horizon_ms": -1}, "horizon_ms: got -1"),
        ({"t": float("nan")}, "t: got nan"),
        ({"t": 1e300}, "t: got 1e+300"),
        ({"t": 1, "horizon_ms": 5, "target_t": 2}, "horizon_ms and target_t"),
        ({"target_t": 2}, "t: missing; target_t"),
    ],
)
def test_an_error_names_the_field_and_keeps_seq(fields, words):
    error = refusal({"gaze": [1, 2], "seq": 7} | fields)
    assert (error.code, error.seq) == ("invalid_sample", 7)
    assert words in str(error)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({}, "gaze: missing"),
        ([], "got []"),
        (dict.fromkeys(map(str, range(5000))), "unknown field '0'"),
        (b"", "Invalid JSON"),
        (b"[" * 100_000, "recursion limit"),
        (b'{"gaze": null, "seq": 99999999999999999999999}', "seq: got"),
        ([{"t": 1, "gaze": None}, {"gaze": None}], "every sample of an array"),
        ([{"t": 1, "gaze": None}, {"t": 2, "gaze": 3}], "sample 1: gaze: got 3"),
    ],
)
def test_a_malformed_message_is_explained(message, words):
    assert words in str(refusal(message))


def test_world_gaze_needs_a_head_field():
    assert "head: missing" in str(refusal(SAMPLE, gaze_space="world"))


@pytest.mark.parametrize("count", [1001, 100_000])
def test_a_long_array_is_too_large(count):
    assert refusal([{"t": 1, "gaze": None}] * count).code == "too_large"


def test_the_fullest_array_within_the_limit_is_taken():
    sample = dict.fromkeys(["t", "head_t", "frame_t", "target_t", "seq"], 123456789)
    sample |= {"gaze": [0.1] * 4, "head": [0.1] * 4, "frame": None, "horizon_ms": None}
    assert len(read([sample] * 1000).samples) == 1000


@pytest.mark.parametrize(
    ("frame", "config", "words"),
    [
        (bytes(100), RAW, "got 100 bytes, expected 27264 for 128×71 rgb8"),
        (bytes(27264), {}, "set frame.format"),
        (encoded(".tiff"), {}, "expected a JPEG or PNG"),
        (encoded(".png")[:20], {}, "damaged"),
        (encoded(".png")[:2000], {}, "cut short"),
        (encoded(".jpg")[:1200], {}, "cut short"),
    ],
    ids=range(6),
)
def test_a_bad_frame_is_explained(frame, config, words):
    error = refusal(SAMPLE, frame, **config)
    assert (error.code, error.seq) == ("invalid_frame", 7)
    assert words in str(error)


def test_a_frame_comes_once_and_in_base64():
    assert refusal({"gaze": None, "frame": "not base64"}).code == "invalid_frame"
    twice = {"gaze": None, "frame": base64.b64encode(encoded(".png")).decode()}
    assert refusal(twice, encoded(".png")).code == "invalid_frame"


def test_a_small_file_of_many_pixels_is_too_large():
    bomb = cv2.imencode(".png", np.zeros((4001, 4000), np.uint8))[1].tobytes()
    assert refusal(SAMPLE, bomb).code == "too_large"


@pytest.mark.parametrize("size", [(128, 71), (300, 170), (1920, 1080)])
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize(
    ("channels", "patch_frame"), [(1, None), (3, None), (1, (128, 71)), (1, (100, 50))]
)
def test_any_size_is_scaled_to_the_models(size, suffix, channels, patch_frame):
    patch = patch_frame and Patch(
        width=4, height=4, frame_width=patch_frame[0], frame_height=patch_frame[1]
    )
    wanted = WANTED.model_copy(update={"channels": channels, "patch": patch})
    pixels = np.frombuffer(read(SAMPLE, encoded(suffix, size), wanted).pictures[0][0], np.uint8)
    conversion = cv2.COLOR_BGR2GRAY if channels == 1 else cv2.COLOR_BGR2RGB
    ideal = cv2.resize(cv2.cvtColor(headset()[1][0], conversion), (32, 18), None, 0, 0, 3)
    assert abs(pixels.astype(int) - ideal.ravel()).mean() < 3


def test_a_patch_may_come_from_a_frame_of_any_shape():
    patch = Patch(width=1, height=1, frame_width=4096, frame_height=1)
    ((view, image, _),) = read(
        SAMPLE, encoded(".png"), WANTED.model_copy(update={"patch": patch})
    ).pictures.values()
    assert (len(view), image.shape) == (32 * 18, (1, 4096))


@st.composite
def damaged(draw, whole):
    data = bytearray(whole)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, min(len(data), 700)))
        data[at : at + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data[: draw(st.sampled_from([None, None, 3, 40, 300]))])


@settings(max_examples=400)
@given(st.one_of(*(damaged(pack(SAMPLE, encoded(suffix))) for suffix in (".jpg", ".png"))))
def test_a_damaged_envelope_is_refused_or_read_whole(data):
    with suppress(ProtocolError):
        message = read(*unpack(data))
        assert all(len(pixels) == 32 * 18 for pixels, *_ in message.pictures.values())


FORM = (
    b'--b\r\nContent-Disposition: form-data; name="sample"\r\n\r\n{}\r\n'
    b'--b\r\nContent-Disposition: form-data; name="frame"; filename="f"\r\n\r\n\r\n-\xff\r\n--b--'
)


def test_a_form_gives_its_fields():
    assert split_form("multipart/form-data; boundary=b", FORM) == (b"{}", b"\r\n-\xff")


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (FORM[:-4], "cut short"),
        (FORM.replace(b'"frame"', b'"sample"'), "expected sample and perhaps frame"),
        (FORM.replace(b'"frame"', b'"image"'), "'image'"),
        (FORM.replace(b'form-data; name="frame"', b"inline"), "expected sample"),
        (FORM[:-5] + FORM, "more than two fields"),
        (FORM.replace(b"Content-Disposition", b"X-Other"), "expected sample"),
    ],
    ids=range(6),
)
def test_a_wrong_form_is_explained(form, words):
    with pytest.raises(ProtocolError, match=words):
        split_form("multipart/form-data; boundary=b", form)


@settings(max_examples=300)
@given(damaged(FORM))
def test_a_damaged_form_is_refused_or_gives_parts_of_itself(form):
    with suppress(ProtocolError):
        assert all(field in form for field in split_form("multipart/form-data; boundary=b", form))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"horizon": 1}, "unknown field 'horizon'"),
        ({"frame": {"size": 1}}, "'frame.size'; expected one of format, width"),
        ({"coverage": 95}, "coverage: got 95"),
        ({"axes": "godot"}, "'unity', 'openxr' or 'unreal'"),
        ({"views": [{"left": 40, "right": 40, "up": 1, "down": -1}]}, "less than right"),
        ({"api_key": ["secret"]}, "api_key: Input should be"),
        ([{"api_key": "secret"}], "the config"),
    ],
)
def test_a_bad_config_is_explained_without_its_key(config, words):
    with pytest.raises(ProtocolError) as raised:
        parse_config(json.dumps(config).encode())
    assert words in str(raised.value)
    assert "secret" not in str(raised.value)
