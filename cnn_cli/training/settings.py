"""The options of one training run."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TrainSettings:
    """What the user asked for. None leaves a setting to the recipe."""

    data: str = "digits"
    arch: str = "auto"
    from_: str | None = None
    """A model to fine-tune."""
    epochs: int | None = None
    time: float | None = None
    batch_size: int | None = None
    lr: float | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    weight_decay: float | None = None
    augment: str = "auto"
    size: tuple[int, int] | None = None
    pixel_range: str | None = None
    bgr: bool | None = None
    """Whether `from_` is an ONNX file that takes blue first."""
    val: float | None = None
    patience: int | None = None
    seed: int = 0
    precision: str = "auto"
    gpu: bool = False
    devices: str | None = None
    threads: int | None = None
    resume: bool = False
    label_column: str | None = None
    assess: bool = False
    """Whether each validation picture's result is wanted, where there is no test split."""

    @property
    def is_auto(self) -> bool:
        return self.arch.strip().lower() == "auto"

    @property
    def is_scratch(self) -> bool:
        return self.arch.strip().lower() == "scratch"
