from dataclasses import replace

import cv2
import pytest

from nextgaze.inference.device import load_model
from nextgaze.recordings.parquet import write_recordings
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.scene import Scene, procedural_panorama
from nextgaze.simulation.tracker import Tracker


@pytest.fixture(scope="package")
def fast():
    return load_model("fast", "cpu")


@pytest.fixture(scope="package")
def convlstm():
    return load_model("convlstm", "cpu")


@pytest.fixture(scope="package")
def recording():
    """Six simulated seconds, with blinks."""
    return simulate(6, seed=3, tracker=Tracker(blinks_hz=1.0))


@pytest.fixture(scope="package")
def filmed(recording):
    """No head pose, so that frames matter, and a frame with two samples in three."""
    part, scene = recording.select(slice(200)), Scene(procedural_panorama())
    frames = [
        cv2.imencode(".png", scene.render(head))[1].tobytes() if row % 3 else None
        for row, head in enumerate(part.head)
    ]
    return replace(part, head=None, head_t=None, frames=frames)


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    """Two sets of simulated people: three with a quiet tracker, and one with a noisy one."""
    folder = tmp_path_factory.mktemp("data")
    for seed, name in enumerate(["quiet/a", "quiet/b", "quiet/c", "noisy/d"]):
        tracker = Tracker(noise_deg=0.3) if "noisy" in name else Tracker()
        path = folder / f"{name}.parquet"
        path.parent.mkdir(exist_ok=True)
        write_recordings(path, [simulate(8, seed, tracker)])
    return folder
