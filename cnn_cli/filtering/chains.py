"""Stages that follow one another with no rounding in between."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.display import Display
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.pooling import Pooling
from cnn_cli.filtering.strips import Frame
from cnn_cli.geometry import Padding, Pair
from cnn_cli.io.images.picture import luma
from cnn_cli.io.images.rows import mapped

Stage = Convolution | Pooling


class Chain(NamedTuple):
    name: str
    stages: tuple[Stage, ...]

    @property
    def kernels(self) -> list[Kernel]:
        return [stage.kernel for stage in self.stages if isinstance(stage, Convolution)]

    @property
    def files(self) -> list[Path]:
        return [kernel.path for kernel in self.kernels if kernel.path]

    @property
    def filters(self) -> int | None:
        """How many maps its last layer makes; None if it has no layer and so keeps channels."""
        return next((k.filters for k in reversed(self.kernels) if k.kind == "layer"), None)

    @property
    def map_names(self) -> list[str]:
        count = self.filters or 1
        if count == 1:
            return [self.name]
        return [f"{self.name}_{index:0{len(str(count))}}" for index in range(1, count + 1)]

    def display(self, frame: Frame, black: float) -> Display:
        """How to draw the result for a frame with as many channels as this one."""
        display = Display(black=np.array([black]))
        for stage in self.stages:
            if isinstance(stage, Convolution):
                channels = frame.colour_count if len(display.low) == 1 else len(display.low)
                display = display.after(stage, stage.weights_for(channels))
        return display


@dataclass(frozen=True)
class Arithmetic:
    """The options of `convolve`. Those left as None are the kernel's own."""

    stride: Pair | None = None
    dilation: Pair | None = None
    padding: Padding | None = None
    border: str | float | None = None
    flip: bool = False
    normalize: bool = False
    scale: float = 1
    bias: tuple[float, ...] = ()
    activation: str | None = None

    def chains(self, bank: list[Kernel], then: list[Kernel]) -> list[Chain]:
        """A chain for each kernel of the bank, each followed by all of `then`."""
        filters = sum(kernel.filters for kernel in bank)
        if len(self.bias) not in (0, 1, filters):
            raise UsageError(
                f"--bias has {len(self.bias)} values for {filters} filter{'s' * (filters != 1)}",
                "Give one value, or one a filter.",
            )
        biases = self.bias * filters if len(self.bias) == 1 else self.bias
        chains = []
        for kernel in bank:
            bias, biases = biases[: kernel.filters], biases[kernel.filters :]
            first = replace(kernel, stride=self.stride or kernel.stride, bias=bias or kernel.bias)
            lead = replace(self._stage(first), scale=self.scale, activation=self.activation)
            name = "_".join(each.name for each in (kernel, *then))
            chains.append(Chain(name, (lead, *map(self._stage, then))))
        return chains

    def _stage(self, kernel: Kernel) -> Convolution:
        padding = kernel.padding if self.padding is None else self.padding
        kernel = replace(kernel, dilation=self.dilation or kernel.dilation, padding=padding)
        return Convolution(kernel, self.border, self.flip, self.normalize)


def to_gray(frame: Frame) -> Frame:
    if frame.colour_count == 1:
        return frame
    if frame.colour_count != 3:
        raise CnnError(f"--gray needs 3 colour channels, not {frame.colour_count}")

    def convert(rows: np.ndarray) -> np.ndarray:
        gray = luma(rows, frame.real)
        return np.concatenate([gray, rows[..., 3:]], axis=2) if frame.has_alpha else gray

    return frame._replace(values=mapped(frame.values, convert, frame.real, 1 + frame.has_alpha))
