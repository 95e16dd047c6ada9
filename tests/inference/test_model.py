"""The same binding and batching code runs on both devices. `pytest -m gpu` checks it on CUDA."""

import json
from functools import cache

import numpy as np
import onnx
import pytest

from nextgaze.core.errors import NextgazeError
from nextgaze.core.protocol import parse_config
from nextgaze.inference import runtime
from nextgaze.inference.bundle import load_bundle
from nextgaze.inference.device import answer_ms, faster, load_model
from nextgaze.inference.model import Model
from nextgaze.local_server import local_server
from wire import RAW, binary, headset, stream


@cache
def has_gpu():
    return runtime.missing_driver() is None


on_gpu = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")]
without_gpu = pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")


def outputs(model, count, together):
    """What `count` sessions, each a sample further into a recording, get for two messages."""
    samples, frames = headset(90, head=False)
    sessions = [model.open(parse_config(RAW)) for _ in range(count)]
    found = []
    for step in range(12):
        histories = []
        for index, session in enumerate(sessions, step):
            text = json.dumps(samples[index]).encode()
            message = session.reader.decode(session.reader.parse(text, frames[index].tobytes()))
            session.accept(message, 0)
            session.ask(message.samples[-1])
            histories.append(session.history)
        for batch in (
            () if step < 10 else [histories] if together else [[history] for history in histories]
        ):
            model.run(batch)
            found += [history.output for history in batch]
    return np.array(found)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
@pytest.mark.parametrize(
    ("name", "count"), [("fast", 2), ("fast", 5), ("fast", 64), ("fast", 77), ("convlstm", 5)]
)
def test_a_padded_or_split_batch_equals_single_runs_on_the_cpu(name, count, device):
    model = load_model(name, device)
    model.warm()
    alone = outputs(load_model(name, "cpu"), count, together=False)
    assert len(np.unique(alone[:, 0])) > 2
    assert outputs(model, count, together=True) == pytest.approx(alone, abs=2e-3)


@pytest.mark.parametrize("name", ["fast", "convlstm"])
def test_a_run_that_only_catches_up_leaves_the_next_answer_as_it_was(name):
    model, replies = load_model(name, "cpu"), []
    for catches_up in (False, True):
        session = model.open(parse_config(RAW))
        for sample, frame in zip(*headset(12), strict=True):
            text = json.dumps(sample).encode()
            message = session.reader.decode(session.reader.parse(text, frame.tobytes()))
            session.accept(message, 0)
        if catches_up:
            model.run([session.history])
        session.ask(message.samples[-1])
        model.run([session.history])
        replies.append(session.answer())
    assert replies[0]["status"] == "ok"
    assert replies[1] == replies[0]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=on_gpu) for name in ("fast", "convlstm")]
)
def test_a_server_on_cuda_says_so_and_predicts(name):
    samples, frames = headset()
    with local_server("--model", name, "--device", "cuda") as server, stream(server, RAW) as socket:
        assert socket.description["device"] == "cuda"
        replies = [socket.ask(binary(*pair)) for pair in zip(samples, frames, strict=True)]
    assert replies[-1]["status"] == "ok"


@pytest.mark.parametrize("name", ["fast", "convlstm"])
def test_no_shipped_graph_has_control_flow_or_shape_arithmetic(name):
    """Such nodes run on the CPU, which rules out CUDA graphs."""
    for graph in load_bundle(name).graphs.values():
        kinds = {node.op_type for node in onnx.load_from_string(graph).graph.node}
        assert not kinds & {"Loop", "If", "Scan", "Shape", "NonZero"}


@without_gpu
def test_cuda_never_falls_back_and_auto_does():
    with pytest.raises(NextgazeError, match="CUDA can't be used"), local_server("--device", "cuda"):
        pass
    assert load_model("fast", "auto").device == "cpu"


@pytest.mark.parametrize(("cuda_ms", "chosen"), [(0.02, "cuda"), (0.05, "cpu"), (0.2, "cpu")])
def test_auto_takes_cuda_only_if_it_measures_faster(monkeypatch, cuda_ms, chosen):
    on_cpu, stand_in = load_model("fast", "cpu"), load_model("fast", "cpu")
    stand_in.device = "cuda"
    times_ms = {on_cpu: 0.05, stand_in: cuda_ms}
    monkeypatch.setattr("nextgaze.inference.device.answer_ms", lambda model, **_: times_ms[model])
    assert faster(on_cpu, stand_in).device == chosen


def test_the_measurement_runs_the_model_on_new_frames(monkeypatch):
    model, frames_read = load_model("convlstm", "cpu"), []
    run = model.run
    monkeypatch.setattr(
        model,
        "run",
        lambda histories: (frames_read.extend(histories[0].frame_runs), run(histories)),
    )
    assert answer_ms(model, looks_ahead=False) > 0
    assert len(frames_read) == 7


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("FAIL : Failed to load library\nlibcudnn.so.9", "the `cuda` extra, which brings cuDNN"),
        ("CUDA error 209: no kernel image is available for execution", "no kernels for this card"),
    ],
)
def test_a_gpu_that_opens_the_model_and_cannot_run_it_is_not_trusted(
    monkeypatch, caplog, error, advice
):
    def fail(*_):
        raise RuntimeError(error)

    def open_model(bundle, device):
        model = Model(bundle, "cpu")
        if device == "cuda":
            model.device, model.warm, model.run = device, fail, fail
        return model

    monkeypatch.setattr("nextgaze.inference.device.Model", open_model)
    assert load_model("fast", "auto").device == "cpu"
    assert advice in caplog.messages[-1]
    with pytest.raises(NextgazeError, match=f"^CUDA can't be used: .*{advice}.*$"):
        load_model("fast", "cuda")
