"""Turns passes into a flat list of calls for each thread.

Each thread owns a share of the batch and all the memory for it, so threads meet only at barriers
and results depend on nothing but their number. Between barriers, a thread takes a few images
through as many passes as it can, and values that are not needed afterwards never leave its cache.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cnn_cli.backends.cpu.calls import (
    Barrier,
    Call,
    Counter,
    EachImage,
    EachThread,
    Pass,
    Private,
    Scratch,
    Shared,
    Slot,
    Within,
    call,
)
from cnn_cli.backends.cpu.layout import LINE, aligned_zeros, share, staggered
from cnn_cli.backends.cpu.library import Library, yield_address
from cnn_cli.backends.cpu.teams import member_calls
from cnn_cli.graph.passes.lifetimes import Lifetime, lay_out

_CACHED_FLOATS = 64 * 1024
"""The largest that a tensor may be, for one chunk of images, and still stay in cache."""
_SMALL_FLOATS = 8 * 1024
"""Below this, taking more images at once saves calls and costs nothing."""


@dataclass
class _Stretch:
    """Passes that take the same number of images at once."""

    passes: list[EachImage]
    fewest: int
    most: int
    largest: int

    def chunks(self, images: int) -> list[tuple[int, range]]:
        """Cut the images into nearly equal chunks. For each size of chunk, where those start."""
        count = max(images // self.chunk, 1)
        size, larger = divmod(images, count)
        split = larger * (size + 1)
        runs = [(size + 1, range(0, split, size + 1)), (size, range(split, images, size))]
        return [run for run in runs if run[1]]

    @property
    def chunk(self) -> int:
        return min(max(self.fewest, _SMALL_FLOATS // self.largest), self.most)


class Assembly:
    """`threads[t]` is thread t's calls, in the form that the `run` kernel reads."""

    def __init__(
        self, library: Library, passes: list[Pass], batch: int, threads: int, team: int
    ) -> None:
        """Each of the `threads` leads a team of that size."""
        self._library, self._team = library, team
        self._shares = [share(batch, threads, thread) for thread in range(threads)]
        self._arrays: list[np.ndarray] = []
        self._stages = _group(passes)
        self._calls = cache(lambda each, images: each.calls(images))
        self._place_memory()
        self._barrier = _barrier(threads)
        self.kernels: set[str] = set()
        self.threads = [
            self._assemble(thread, member, barrier)
            for thread, barrier in enumerate(_barrier(team) for _ in range(threads))
            for member in range(team)
        ]

    def _counts(self, stretch: _Stretch) -> set[int]:
        return {
            size for images in set(map(len, self._shares)) for size, _ in stretch.chunks(images)
        }

    def _variants(self) -> Iterator[tuple[EachImage, int]]:
        for stage in self._stages:
            if isinstance(stage, _Stretch):
                yield from ((each, count) for each in stage.passes for count in self._counts(stage))

    def _place_memory(self) -> None:
        """Lay out a thread's arena: scratch, then slots, which share memory when they can."""
        scratch = max(
            (
                area.start + area.floats
                for each, count in self._variants()
                for area in _used(self._calls(each, count), Scratch)
            ),
            default=0,
        )
        uses: dict[Slot, list[tuple[int, int]]] = {}
        stretches = [stage for stage in self._stages if isinstance(stage, _Stretch)]
        for number, stretch in enumerate(stretches):
            for position, each in enumerate(stretch.passes):
                for slot in _used(self._calls(each, max(self._counts(stretch))), Slot):
                    uses.setdefault(slot, []).append((number, position))

        self._whole = {slot for slot, times in uses.items() if times[0][0] != times[-1][0]}
        always = Lifetime((0, 0), (sys.maxsize, 0))
        buffers: dict[Slot | None, tuple[int, Lifetime]] = {None: (staggered(scratch), always)}
        # Long-lived slots go first, so that short-lived ones fill the gaps instead of making them.
        for slot, times in sorted(uses.items(), key=lambda use: use[1][0][0] - use[1][-1][0]):
            born, dies = times[0], times[-1]
            if slot in self._whole:
                # A stretch runs once for each chunk, so a slot used by two must outlive both loops.
                born, dies = (born[0], 0), (dies[0], sys.maxsize)
                images = max(map(len, self._shares))
            else:
                images = max(self._counts(stretches[born[0]]))
            buffers[slot] = staggered(slot.floats * images), Lifetime(born, dies)
        self._starts, floats = lay_out(buffers)
        self._arena = Private(len(self._shares), floats)

    def _assemble(self, thread: int, member: int, barrier: Call) -> np.ndarray:
        words = [np.zeros(0, np.int64)]
        for stage in self._stages:
            if isinstance(stage, _Stretch):
                for count, starts in stage.chunks(len(self._shares[thread])):
                    calls = [call for each in stage.passes for call in self._calls(each, count)]
                    calls = member_calls(calls, member, self._team, barrier)
                    fixed, growth = self._encode(calls, thread)
                    words.append((fixed + np.array(starts)[:, None] * growth).ravel())
            elif member == 0:
                calls = stage.calls(thread) if isinstance(stage, EachThread) else [self._barrier]
                words.append(self._encode(calls, thread)[0])
        return np.concatenate(words)

    def _encode(self, calls: list[Call], thread: int) -> np.ndarray:
        """The calls' words for a thread's first image, and what each further image adds to them."""
        words = []
        for name, arguments in calls:
            self.kernels.add(name)
            address, parameters = self._library.kernels[name]
            assert len(arguments) == len(parameters), (name, set(arguments) ^ set(parameters))
            words += [(address, 0), (len(parameters) + 2, 0)]
            words += [self._word(arguments[parameter], thread) for parameter in parameters]
        return np.array(words, np.int64).reshape(-1, 2).T

    def _word(self, value: Any, thread: int) -> tuple[int, int]:
        match value:
            case int():
                return value, 0
            case np.ndarray():
                assert value.flags.c_contiguous
                self._arrays.append(value)
                return value.ctypes.data, 0
            case Slot():
                growth = 4 * value.floats if value in self._whole else 0
                return self._word(self._arena, thread)[0] + 4 * self._starts[value], growth
            case Scratch():
                return self._word(Within(self._arena, value.start), thread)
            case Private():
                return self._word(Within(value.all, thread * value.step), thread)
            case Shared():
                first = self._shares[thread].start * value.floats
                return self._word(Within(value.all, first), thread)[0], 4 * value.floats
            case Within():
                address, growth = self._word(value.memory, thread)
                return address + 4 * value.floats, growth
            case Counter():
                return self._shares[thread].start if value.in_batch else 0, 1
            case float():
                return int(np.float32(value).view(np.uint32)), 0
            case None:
                return 0, 0
        raise TypeError(f"a kernel cannot take {value!r}")


def _barrier(threads: int) -> Call:
    arrivals = aligned_zeros(LINE).view(np.int64)
    return call("barrier", arrivals=arrivals, threads=threads, give_way=yield_address())


def _group(passes: list[Pass]) -> list[_Stretch | EachThread | Barrier]:
    stages: list[_Stretch | EachThread | Barrier] = []
    for each in passes:
        if not isinstance(each, EachImage):
            stages.append(each)
            continue
        largest = max(slot.floats for slot in _used(each.calls(1), Slot))
        most = max(each.fewest, _CACHED_FLOATS // largest)
        last = stages[-1] if stages else None
        if isinstance(last, _Stretch) and max(last.fewest, each.fewest) <= min(last.most, most):
            last.passes.append(each)
            last.fewest, last.most = max(last.fewest, each.fewest), min(last.most, most)
            last.largest = max(last.largest, largest)
        else:
            stages.append(_Stretch([each], each.fewest, most, largest))
    return stages


def _used(calls: list[Call], kind: type) -> Iterator[Any]:
    for _, arguments in calls:
        for value in arguments.values():
            while isinstance(value, Within):
                value = value.memory
            if isinstance(value, kind):
                yield value
