"""Chains of convolutions and poolings, which are applied with no rounding in between."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.display import Display
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.pooling import Pooling
from cnn_cli.filtering.settings import ConvolveSettings
from cnn_cli.filtering.strips import Engine, Frame
from cnn_cli.geometry import Pair, format_shape, pair
from cnn_cli.io.images.picture import luma

Stage = Convolution | Pooling

_MOST_LAZY_STAGES = 16
"""Each stage widens the overlap between strips, so a long chain is computed in parts."""


class FeatureMap(NamedTuple):
    """The result of one kernel, or of one filter of a layer, for each frame."""

    name: str
    chain: "Chain"
    frames: list[Frame]
    display: Callable[[float], Display]
    """It takes the input's value of black, which is worked out only if pixels are drawn."""


class Chain(NamedTuple):
    name: str
    stages: tuple[Stage, ...]

    @property
    def convolutions(self) -> list[Convolution]:
        return [stage for stage in self.stages if isinstance(stage, Convolution)]

    @property
    def kernels(self) -> list[Kernel]:
        return [stage.kernel for stage in self.convolutions]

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

    @property
    def stride(self) -> Pair:
        """How many input pixels lie between two of the result's."""
        steps = [pair(it.stride) for it in self.kernels]
        steps += [it.stride or it.size or (1, 1) for it in self.stages if isinstance(it, Pooling)]
        return prod(down for down, _ in steps), prod(across for _, across in steps)

    def refuse_volumes(self, frames: list[Frame]) -> None:
        """On a grey stack, a 3-D kernel may be meant to span the frames, which it cannot do."""
        if len(frames) == 1 or frames[0].colour_count > 1:
            return
        kernel = next((it for it in self.kernels if it.kind == "layer"), None)
        if kernel and kernel.users_own and kernel.filters == 1 < kernel.weights.shape[1]:
            raise CnnError(
                f"the kernel {kernel.name} is {format_shape(kernel.weights.shape[1:])}, "
                f"but this is a stack of {len(frames)} frames with one channel",
                "A kernel's third axis is channels, not depth. Give a 2-D kernel for each frame.",
            )

    def apply(
        self, frames: list[Frame], engine: Engine, explanation: list[str] | None
    ) -> list[FeatureMap]:
        """If `explanation` is a list, the text of --explain is added to it."""
        display = cache(partial(self._display, frames[0].colour_count))
        for number, stage in enumerate(self.stages):
            if number and not number % _MOST_LAZY_STAGES:
                frames = [frame.whole(engine.threads) for frame in frames]
            results = [stage.apply(frame, engine) for frame in frames]
            if explanation is not None:
                from cnn_cli.filtering.explain import explain

                results[0] = results[0].whole(engine.threads)
                explanation += explain(stage, frames[0].whole(engine.threads), results[0])
            frames = results
        if len(names := self.map_names) == 1:
            return [FeatureMap(self.name, self, frames, display)]
        # A layer's maps come from one product, but are written one by one.
        frames = [frame.whole(engine.threads) for frame in frames]

        def one_map(index: int, name: str) -> FeatureMap:
            planes = [it._replace(values=it.values[..., index, None]) for it in frames]
            return FeatureMap(name, self, planes, lambda black: display(black).of_map(index))

        return [one_map(*each) for each in enumerate(names)]

    def _display(self, channels: int, black: float) -> Display:
        """How to draw the result for an input with that many channels."""
        display = Display(black=np.array([black]))
        for stage in self.convolutions:
            given = channels if len(display.low) == 1 else len(display.low)
            display = display.after(stage, stage.weights_for(given))
        return display


def bank_chains(bank: list[Kernel], then: list[Kernel], settings: ConvolveSettings) -> list[Chain]:
    """A chain for each kernel of the bank, each followed by all of `then`."""

    def stage(kernel: Kernel) -> Convolution:
        padding = kernel.padding if settings.padding is None else settings.padding
        kernel = replace(kernel, dilation=settings.dilation or kernel.dilation, padding=padding)
        return Convolution(kernel, settings.border, settings.flip, settings.normalize)

    filters = sum(kernel.filters for kernel in bank)
    if len(settings.bias) not in (0, 1, filters):
        raise UsageError(
            f"--bias has {len(settings.bias)} values for {filters} filter{'s' * (filters != 1)}",
            "Give one value, or one a filter.",
        )
    biases = settings.bias * filters if len(settings.bias) == 1 else settings.bias
    chains = []
    for kernel in bank:
        bias, biases = biases[: kernel.filters], biases[kernel.filters :]
        first = replace(kernel, stride=settings.stride or kernel.stride, bias=bias or kernel.bias)
        lead = replace(stage(first), scale=settings.scale, activation=settings.activation)
        name = "_".join(each.name for each in (kernel, *then))
        chains.append(Chain(name, (lead, *map(stage, then))))
    return chains


def to_gray(frame: Frame) -> Frame:
    if frame.colour_count == 1:
        return frame
    if frame.colour_count != 3:
        raise CnnError(f"--gray needs 3 colour channels, not {frame.colour_count}")

    def convert(rows: np.ndarray) -> np.ndarray:
        gray = luma(rows, frame.real)
        return np.concatenate([gray, rows[..., 3:]], axis=2) if frame.has_alpha else gray

    return frame.mapped(convert, frame.real, 1 + frame.has_alpha)
