"""Runs a plan on the compiled kernels, on several threads."""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from cnn_cli.backends.cpu import library
from cnn_cli.backends.cpu.assembly import Assembly
from cnn_cli.backends.cpu.lowering import Lowering
from cnn_cli.backends.plan import Plan


class CpuBackend:
    xp: Any = np
    dtype: Any = np.float32

    def __init__(self, threads: int, notify: Callable[[str], None]) -> None:
        self.threads = threads
        self.description = f"{threads} CPU thread{'s' if threads > 1 else ''}"
        self.library = library.load(notify)
        self.pool = ThreadPoolExecutor(threads)

    def hold(self, images: np.ndarray) -> np.ndarray:
        return images

    def compile(self, plan: Plan) -> "CpuProgram":
        return CpuProgram(self, plan)


class CpuProgram:
    def __init__(self, backend: CpuBackend, plan: Plan) -> None:
        self._pool = backend.pool
        self._threads = min(backend.threads, plan.batch)
        self._frozen, self._setups = plan.frozen, 1
        lowering = Lowering(plan, self._threads)
        self.setup, self.step = (
            Assembly(backend.library, passes, plan.batch, self._threads)
            for passes in (lowering.setup, lowering.step)
        )
        # ctypes releases the interpreter's lock for the length of the call.
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(backend.library.kernels["run"].address)

    def run(self, steps: int) -> None:
        # Threads wait for each other, so Ctrl-C must not leave only some of them started.
        everyone_started: Future[bool] = Future()
        jobs = []
        try:
            for thread in range(self._threads):
                jobs.append(self._pool.submit(self._work, thread, steps, everyone_started))
        finally:
            everyone_started.set_result(len(jobs) == self._threads)
            wait(jobs)
        for job in jobs:
            job.result()
        self._setups = 0 if self._frozen else 1

    def _work(self, thread: int, steps: int, everyone_started: Future[bool]) -> None:
        if everyone_started.result():
            for assembly, repeats in ((self.setup, self._setups), (self.step, steps)):
                calls = assembly.threads[thread]
                self._run((ctypes.c_int64 * 3)(calls.ctypes.data, len(calls), repeats))
