"""A back end that runs the GPU's launches under Triton's interpreter, on NumPy arrays."""

import threading
from dataclasses import replace

import numpy as np
import torch
from triton.runtime.interpreter import interpreter_builder

from cnn_cli.backends.cuda.kernels.build import find_kernel
from cnn_cli.backends.cuda.launch import Card
from cnn_cli.backends.cuda.lowering import UPDATE_LAUNCHES, Lowering
from cnn_cli.backends.reference import ReferenceBackend

# So few processors make even small layers loop, split their sums and span several programs.
SMALL_CARD = Card(capability=80, processors=2, shared_bytes=99 * 1024)
# The interpreter keeps its state in globals.
_ONE_AT_A_TIME = threading.Lock()
# It would spend a third of its time looking for overflows, which it reports only in debug mode.
interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


class InterpretedBackend(ReferenceBackend):
    def __init__(self, activations):
        super().__init__(np)
        self.activations = activations

    def compile(self, plan):
        lowering = Lowering(plan, np, self.activations, SMALL_CARD)
        # When predicting, tensors share memory, so a kernel must write its spare channels too.
        for launch in [] if plan.training else lowering.step:
            if "y" in launch.arguments:
                launch.arguments["y"].fill(np.nan)
        return InterpretedProgram(lowering)


class InterpretedProgram:
    def __init__(self, lowering):
        self.lowering = lowering

    def run(self, steps):
        lowering = self.lowering
        self.launch(lowering.before)
        for _ in range(steps):
            self.launch(lowering.step[:-UPDATE_LAUNCHES])
            if lowering.combine:
                lowering.combine()
            self.launch(lowering.step[-UPDATE_LAUNCHES:])
        self.launch(lowering.after)

    def launch(self, launches):
        for launch in launches:
            interpret(launch)


def interpret(launch):
    def converted(value):
        # The interpreter copies whole allocations, so each view has to look like one.
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        return value.item() if isinstance(value, np.generic) else value

    arguments = {name: converted(value) for name, value in launch.arguments.items()}
    with _ONE_AT_A_TIME, np.errstate(all="ignore"):
        find_kernel(launch.kernel)[launch.grid](**arguments)
