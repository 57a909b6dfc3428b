"""Runs a plan on the GPU: the step is captured once as a CUDA graph, then replayed."""

from collections.abc import Callable
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launch import BFLOAT16, Card, Launch
from cnn_cli.backends.cuda.launcher import Launcher
from cnn_cli.backends.cuda.lowering import UPDATE_LAUNCHES, Lowering
from cnn_cli.backends.devices import Array
from cnn_cli.backends.plan import Plan

_SIDE_STREAMS = 3
_DATA_SHARE = 0.6
"""How much of the card's free memory a data set may take."""


class CudaBackend:
    dtype: Any = np.float32

    def __init__(self, cupy: Any, precision: str, notify: Callable[[str], None]) -> None:
        self.xp, device = cupy, cupy.cuda.Device()
        self.activations = np.float32 if precision == "fp32" else BFLOAT16
        about = cupy.cuda.runtime.getDeviceProperties(device.id)
        self.card = Card(
            int(device.compute_capability),
            about["multiProcessorCount"],
            about["sharedMemPerBlockOptin"],
        )
        self.description = (
            f"{about['name'].decode()} in {'fp32' if precision == 'fp32' else 'bf16'}"
        )
        # Each array is kept beside its copy, so that its id cannot be given to another.
        self._held: dict[int, tuple[np.ndarray, Array]] = {}
        self.announce = cache(
            lambda: notify("Compiling this network's GPU kernels; later runs skip this.")
        )

    def hold(self, images: np.ndarray) -> Array:
        """Splits share one array of images, so they share its copy too."""
        if id(images) not in self._held:
            self._held[id(images)] = images, self._copy(images)
        return self._held[id(images)][1]

    def _copy(self, images: np.ndarray) -> Array:
        """On the card if they fit; else in pinned memory, which the kernels read across the bus."""
        cupy = self.xp
        if images.nbytes <= _DATA_SHARE * cupy.cuda.Device().mem_info[0]:
            return cupy.asarray(images)
        # CuPy's pool would round the size up to a power of two.
        pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(images.nbytes), 0)
        np.frombuffer(pinned, images.dtype, images.size)[:] = images.ravel()
        memory = cupy.cuda.UnownedMemory(pinned.ptr, images.nbytes, pinned, cupy.cuda.Device().id)
        return cupy.ndarray(images.shape, images.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def compile(self, plan: Plan) -> "CudaProgram":
        return CudaProgram(self, Lowering(plan, self.xp, self.activations, self.card))


class CudaProgram:
    def __init__(self, backend: CudaBackend, lowering: Lowering) -> None:
        # The graphs hold bare addresses, so the arrays have to be kept alive here.
        self.lowering, self._cuda = lowering, backend.xp.cuda
        lists = lowering.before, lowering.step, lowering.after
        self._launcher = Launcher(backend.xp, backend.announce)
        self._launcher.load(launch.variant for launches in lists for launch in launches)
        self._before, self._after = self.capture(lowering.before), self.capture(lowering.after)
        if lowering.combine:
            halves = lowering.step[:-UPDATE_LAUNCHES], lowering.step[-UPDATE_LAUNCHES:]
            gradients, update = map(self.capture, halves)
            self._step = [gradients.launch, lowering.combine, update.launch]
        else:
            self._step = [self.capture(lowering.step).launch]

    def run(self, steps: int) -> None:
        for launch in [self._before.launch, *self._step * steps, self._after.launch]:
            launch()

    def capture(self, launches: list[Launch]) -> Any:
        main, *others = (self._cuda.Stream(non_blocking=True) for _ in range(1 + _SIDE_STREAMS))
        sides, unfinished = cycle(others), list[Any]()

        def join() -> None:
            while unfinished:
                main.wait_event(unfinished.pop())

        main.begin_capture()
        for launch in launches:
            if launch.joins:
                join()
            stream = next(sides) if launch.aside else main
            if launch.aside:
                stream.wait_event(main.record())
            self._launcher(launch, stream)
            if launch.aside:
                unfinished.append(stream.record())
        join()
        return main.end_capture()
