"""What a bundle says about its model: all that the core knows of it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT_VERSION = 2


class FrameInput(BaseModel):
    """How `frame.onnx` takes frames."""

    model_config = ConfigDict(frozen=True)

    width: int = Field(ge=1, le=4096)
    height: int = Field(ge=1, le=4096)
    channels: Literal[1, 3] = Field(description="Grey or RGB")
    window: int = Field(ge=1, le=10, description="Consecutive frames that one run reads")
    kept: int = Field(ge=1, le=10, description="Results that `predict.onnx` reads")
    features: int = Field(ge=1, le=4096, description="Numbers in one result")
    stands_in_for_pose: bool = Field(
        default=False, description="The results have no effect while the head's turns are known"
    )


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    name: str
    version: str
    architecture: str = Field(description="For training alone; serving never reads it")
    parameters: int
    max_horizon_ms: float = Field(gt=0, allow_inf_nan=False)
    needs_frames: bool = Field(description="Such a model predicts the next sample, and no other")
    columns: dict[str, list[str]] = Field(description="The columns of each input, in order")
    frame: FrameInput | None = None
    normalisation: dict[str, list[float]] = Field(
        {}, description="Bounds that the graph applies, kept for fine-tuning"
    )
    checksums: dict[str, str] = Field({}, description="SHA-256 of each graph, by file name")
