"""Runs a plan on the compiled kernels, on several threads."""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from cnn_cli.backends.cpu import library
from cnn_cli.backends.cpu.assembly import Assembly
from cnn_cli.backends.cpu.lowering import Lowering
from cnn_cli.backends.cpu.teams import team_size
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
        leaders, team = min(backend.threads, plan.batch), team_size(plan, backend.threads)
        self._threads = leaders * team
        self._plan, self._setups = plan, 1
        self._combine = plan.training and plan.training.combine
        lowering = Lowering(plan, leaders)
        # With no other workers, it takes many steps without returning to Python.
        halves = (lowering.step, lowering.update)
        self.setup, self.step, self._update = (
            Assembly(backend.library, passes, plan.batch, leaders, team)
            for passes in (
                lowering.setup,
                *(halves if self._combine else ([*lowering.step, *lowering.update], [])),
            )
        )
        # ctypes releases the interpreter's lock for the length of the call.
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(backend.library.kernels["run"].address)

    def run(self, steps: int) -> None:
        if not (self._plan.training and self._combine):
            self._start((self.setup, self._setups), (self.step, steps))
            self._setups = 0 if self._plan.frozen else 1
            return
        for taken in range(steps):
            self._start((self._update, min(taken, 1)), (self.step, 1))
            self._combine(self._plan.training.gradients)
        self._start((self._update, 1))

    def _start(self, *repeated: tuple[Assembly, int]) -> None:
        """Run each assembly that many times, and wait for the end."""
        # Threads wait for each other, so Ctrl-C must not leave only some of them started.
        everyone_started: Future[bool] = Future()

        def work(thread: int) -> None:
            if everyone_started.result():
                for assembly, repeats in repeated:
                    calls = assembly.threads[thread]
                    self._run((ctypes.c_int64 * 3)(calls.ctypes.data, len(calls), repeats))

        jobs = []
        try:
            for thread in range(self._threads):
                jobs.append(self._pool.submit(work, thread))
        finally:
            everyone_started.set_result(len(jobs) == self._threads)
            wait(jobs)
        for job in jobs:
            job.result()
