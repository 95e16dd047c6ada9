import numpy as np
import pytest

from nextgaze.core.geometry import turn_deg
from nextgaze.core.history import drift
from nextgaze.inference.bundle import load_bundle
from nextgaze.simulation.camera import Camera
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.scene import procedural_panorama
from nextgaze_training.export import load_network
from nextgaze_training.fast.watching import watch
from nextgaze_training.graphs import TOLERANCE, run


@pytest.fixture(scope="module")
def network():
    return load_network("fast").model


def test_the_shipped_graph_is_the_shipped_keras_network(network):
    rows = watch(simulate(2, seed=5)).rows
    served = run(load_bundle("fast").graphs["predict.onnx"], {"row": rows})
    np.testing.assert_allclose(served, network(rows), atol=TOLERANCE)


@pytest.mark.parametrize(("fov_deg", "height"), [(104, 71), (70, 128)])
def test_the_image_module_reads_the_heads_turn_from_frames(network, fov_deg, height):
    recording, camera = simulate(3, seed=2), Camera(height=height, fov_deg=fov_deg, objects=12)
    seen = watch(camera.film(recording, procedural_panorama(99)), camera.config)
    graph = load_bundle("fast").graphs["frame.onnx"]
    served = run(graph, {"pixels": seen.pixels, "camera": seen.cameras})
    np.testing.assert_allclose(served, network.ism((seen.pixels, seen.cameras)), atol=TOLERANCE)

    poses = recording.head
    true = np.array([drift(turn_deg(*poses[at - 1 : at + 1]), (0, -10)) for at in range(1, 200)])
    read = served[1:200, 2:] @ [1, 1j] * served[1:200, 0]
    assert np.abs(read - true).mean() < 0.3 * np.abs(true).mean()
