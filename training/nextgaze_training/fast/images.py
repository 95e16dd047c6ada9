"""The Image Sequence Module: how the view, and what the gaze is on, moved between two frames."""

from typing import Any

import keras
import numpy as np
from keras import ops

from nextgaze.core.manifest import COLUMNS, FrameInput, Patch

RESULTS = ["theta_view", "phi_view", "theta_target", "phi_target", "view_trust", "target_trust"]
"""The speeds of the scenery and of what is under the gaze in degrees a millisecond, and how sure
each is, from 0 to 1."""

_PATCH = Patch(width=12, height=12, frame_width=128, frame_height=71)
FRAME = FrameInput(width=32, height=18, channels=1, window=2, features=len(RESULTS), patch=_PATCH)
VIEW_SHAPE = FRAME.window, FRAME.height, FRAME.width
PATCH_SHAPE = FRAME.window, _PATCH.height, _PATCH.width

_BLOCK_ROWS, _BLOCK_COLUMNS = 4, 5  # of the view
# Gaussian windows on the patch: right of the gaze, below it, and the deviation, in pixels. A target
# of 5° is four pixels wide, so the small windows can tell its edges from the scenery behind it.
_GRID = -2.7, -0.9, 0.9, 2.7
_SPOTS = [(0, 0, 2.5), (0, 0, 6), *((x, y, 0.8) for x in _GRID for y in _GRID)]
_BLOCKS = _BLOCK_ROWS * _BLOCK_COLUMNS
_WINDOWS = _BLOCKS + len(_SPOTS)
_ENERGIES, _FLOWS = 7, 4 * _WINDOWS
_UNITS = 56
# These bring the flow in pixels, and the camera's columns, to a size of about 1.
_FLOW_GAIN = 3.0
_CAMERA_SCALES = np.array([0.05, 1, 5, 5, 1, 1], "f4")
_FLAT = 0.5  # the squared gradient, in grey levels, under which a window shows only rounding


class ImageModule(keras.Model):  # type: ignore[misc]
    """Lucas-Kanade flow in windows of the view and of the patch, and a network that weighs them.

    It learns to pass over windows that are blank or that show something else, and to undo the lens.
    """

    def __init__(self) -> None:
        super().__init__(name="ism")
        self.encode = self.add_weight((_FLOWS + len(_CAMERA_SCALES), _UNITS), name="encode")
        self.encode_bias = self.add_weight((_UNITS,), "zeros", name="encode_bias")
        self.hidden = keras.layers.Dense(_UNITS, "relu")
        self.votes = keras.layers.Dense(_FLOWS, "sigmoid")
        self.lens = self.add_weight((_FLOWS, len(RESULTS)), "zeros", name="lens")

    def call(self, inputs: tuple[Any, Any, Any]) -> Any:
        """(batch, 6) from the uint8 views and patches, and the camera rows."""
        pixels, patches, camera = inputs
        return self.weigh(self.flow(pixels, patches), camera)

    def flow(self, pixels: Any, patches: Any) -> Any:
        """(batch, windows × 4): flow across and down, change, and texture. It has no weights."""
        of_view = _energies(pixels, [1, 3, 3, 1], [-1, -1, 1, 1], stride=2) @ _blocks()
        of_patch = _energies(patches, [1, 1], [-1, 1], stride=1) @ _spots()
        energy = ops.transpose(ops.concatenate([of_view, of_patch], axis=2), (0, 2, 1))
        left, right, over, under = _solver()
        products = (energy @ left) * (energy @ right)
        return ops.reshape((products @ over) / (products @ under), (-1, _FLOWS))

    def weigh(self, flow: Any, camera: Any) -> Any:
        """Each speed is a weighted mean over its windows, beside a vote for no motion at all."""
        scales = np.append(np.ones(_FLOWS), _CAMERA_SCALES).astype("f4")[:, None]
        seen = ops.concatenate([ops.softsign(flow), camera], axis=1)
        votes = self.votes(self.hidden(ops.relu(seen @ (self.encode * scales) + self.encode_bias)))
        members, doubts = _ballots()
        is_trust = np.array([name.endswith("trust") for name in RESULTS], "f4")
        # Rows count downwards. A frame is two half-views wide, and a quarter more leaves the votes
        # for no motion room to act.
        pixels = [FRAME.width, -FRAME.height, _PATCH.frame_width, -_PATCH.frame_height, 1, 1]
        to_degrees = np.degrees(2.5 / _FLOW_GAIN / np.array(pixels, "f4"))
        # Away from the centre, flow along one axis also tells of motion along the other.
        lens = self.lens * (members + members[:, [1, 0, 3, 2, 4, 5]]) + members
        moved = (votes * flow) @ (lens * to_degrees) + is_trust
        total = votes @ (members + doubts) + np.maximum(is_trust, 0.05)
        per_ms = np.array(["tan_x_per_ms", "tan_y_per_ms"] * 2 + ["", ""])
        picks = (np.array(COLUMNS["camera"])[:, None] == per_ms).astype("f4")
        return moved / total * (camera @ picks + is_trust)


def _energies(frames: Any, blur: list[int], slope: list[int], stride: int) -> Any:
    """(batch, 7, positions): the squared slopes in x, y and time, their sums in pairs, and a 1.

    These give every product of two slopes, in one multiplication.
    """
    mean = np.divide(blur, sum(blur))
    per_pixel = slope / np.dot(slope, np.arange(len(slope)))
    x = np.outer(mean, per_pixel)[..., None] * [0.5, 0.5]
    y = np.outer(per_pixel, mean)[..., None] * [0.5, 0.5]
    t = np.outer(mean, mean)[..., None] * [-1, 1]
    filters = np.stack([x, y, t, x + y, x + t, y + t, 0 * t], axis=-1).astype("f4")
    slopes = ops.conv(ops.transpose(ops.cast(frames, "float32"), (0, 2, 3, 1)), filters, stride)
    slopes = ops.transpose(slopes + np.eye(_ENERGIES, dtype="f4")[-1], (0, 3, 1, 2))
    return ops.reshape(slopes * slopes, (-1, _ENERGIES, slopes.shape[2] * slopes.shape[3]))


def _blocks() -> Any:
    """(positions, blocks): the share that each position in the view has in each block's mean."""
    rows, columns = FRAME.height // 2 - 1, FRAME.width // 2 - 1
    row, column = np.indices((rows, columns)).reshape(2, -1)
    block = row * _BLOCK_ROWS // rows * _BLOCK_COLUMNS + column * _BLOCK_COLUMNS // columns
    members = np.eye(_BLOCKS, dtype="f4")[block]
    return members / members.sum(axis=0)


def _spots() -> Any:
    """(positions, spots): the same for the patch."""
    row, column = np.indices((_PATCH.height - 1, _PATCH.width - 1)).reshape(2, -1, 1) + 1
    x, y, size = np.transpose(_SPOTS)
    distances = np.hypot(column - _PATCH.width / 2 - x, row - _PATCH.height / 2 - y)
    weights = np.exp(-0.5 * (distances / size) ** 2).round(4)  # subnormals would slow the CPU
    return (weights / weights.sum(axis=0)).astype("f4")


def _solver() -> list[Any]:
    """Matrices that make the flow, by Cramer's rule, and two more ratios from the energies."""
    xx, yy, tt, sum_xy, sum_xt, sum_yt, one = np.eye(_ENERGIES)
    xy, xt, yt = (sum_xy - xx - yy) / 2, (sum_xt - xx - tt) / 2, (sum_yt - yy - tt) / 2
    # Along a lone edge the flow is unknown, so it is drawn a little towards none.
    damping = 0.01 * (xx + yy) + _FLAT * one
    a, c = xx + damping, yy + damping
    factors = [
        (a, c), (xy, xy), (c, xt), (xy, yt), (a, yt), (xy, xt), (tt, one), (a + c, one), (one, one),
    ]  # fmt: skip
    ac, bb, cp, bq, aq, bp, change, texture, unit = np.eye(len(factors))
    over = [_FLOW_GAIN * (bq - cp), _FLOW_GAIN * (bp - aq), 7 * change, texture]
    under = [ac - bb, ac - bb, texture, 70 * unit]
    return [np.transpose(rows).astype("f4") for rows in (*zip(*factors, strict=True), over, under)]


def _ballots() -> tuple[Any, Any]:
    """(windows × 4, results) each: the votes that count a flow, and those that lower a result.

    The votes on a window's change and texture have no flow to count, so the first few do that.
    """
    members = np.zeros((_WINDOWS, 4, len(RESULTS)), "f4")
    members[:_BLOCKS, :2, :2] = members[_BLOCKS:, :2, 2:4] = np.eye(2)
    doubts = np.zeros_like(members)
    doubts[: len(RESULTS), 2] = np.diag([4, 4, 3, 3, 20, 20])
    return members.reshape(_FLOWS, -1), doubts.reshape(_FLOWS, -1)
