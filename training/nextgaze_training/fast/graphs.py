"""The `fast` network as a bundle's two graphs."""

from nextgaze.core.manifest import Manifest
from nextgaze.simulation.camera import Camera
from nextgaze.simulation.headset import simulate
from nextgaze.simulation.scene import procedural_panorama
from nextgaze_training.architecture import Normalisation
from nextgaze_training.fast.network import Network
from nextgaze_training.fast.watching import MANIFEST, watch
from nextgaze_training.graphs import Examples, convert


def export(model: Network, normalisation: Normalisation) -> tuple[Manifest, dict[str, bytes]]:
    """Each graph is checked against Keras on a synthetic session."""
    recording = simulate(3)
    camera = Camera(objects=8)
    filmed = watch(camera.film(recording, procedural_panorama()), camera.config)
    frame: Examples = {"pixels": filmed.pixels[::4], "camera": filmed.cameras[::4]}
    rows = watch(recording, stride=4).rows
    graphs = {
        "frame.onnx": convert(lambda pixels, camera: model.ism((pixels, camera)), frame),
        "predict.onnx": convert(model.call, {"row": rows}),
    }
    filled = {"parameters": model.count_params(), "normalisation": normalisation}
    return MANIFEST.model_copy(update=filled), graphs
