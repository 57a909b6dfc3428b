"""Running a thread's list of calls, and keeping the threads in step."""

from cnn_cli.backends.cpu.kernels.registry import Ints, Words, kernel
from cnn_cli.backends.cpu.kernels.simd import atomic_add, atomic_load, call_address

_SPINS = 2000


@kernel
def run(calls: Words, length: int, repeats: int) -> None:
    """Each call is a kernel's address, the call's length in words, then the arguments."""
    for _ in range(repeats):
        at = 0
        while at < length:
            call_address(calls[at], calls, at + 2)
            at += calls[at + 1]


@kernel
def barrier(arrivals: Words, threads: int, give_way: int) -> None:
    """Wait for every thread. After a short spin, yield, in case one is waiting for a core."""
    everyone = (atomic_add(arrivals, 1) // threads + 1) * threads
    spins = 0
    while atomic_load(arrivals) < everyone:
        spins += 1
        if spins > _SPINS:
            call_address(give_way, arrivals, 0)


@kernel
def advance(cursor: Ints) -> None:
    cursor[0] += 1
