"""cnn doctor: what is installed, and whether it computes rightly."""

import math
import sys
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from cnn_cli.errors import CnnError
from cnn_cli.options.common import Json, Threads
from cnn_cli.views.terminal import notice, plain, print_json

if TYPE_CHECKING:
    from cnn_cli.runtime.self_check import Finding

_ROW = "{:<10}{:<18}{:>9}{:>10}  {}"


def doctor(as_json: Json = False, threads: Threads = None) -> None:
    """Describe this machine and check each back end.

    \b
      cnn doctor
      cnn doctor --json

    Each back end runs small networks forwards and through a training step, and must agree with
    the float64 reference. The exit status is 1 if one does not.
    """
    from cnn_cli.doctor.checks import findings
    from cnn_cli.doctor.installation import describe

    machine = describe()
    if not as_json:
        _print_machine(machine)
    found = []
    has_gpu = bool(machine["gpus"])
    for finding in chain(findings(has_gpu, threads, notice), _gpu_filters() if has_gpu else ()):
        found.append(finding)
        if not as_json:
            print(_line(finding), flush=True)
    failed = [it for it in found if not it.ok]
    if as_json:
        ok = not (failed or machine["no_libvips"])
        print_json({"ok": ok, **machine, "checks": [_record(it) for it in found]})
    if machine["no_libvips"]:
        raise CnnError(machine["no_libvips"])
    if failed:
        names = " and ".join(dict.fromkeys(it.backend for it in failed))
        raise CnnError(
            f"{len(failed)} of {len(found)} checks failed, on {names}",
            "Do not trust its results. Delete the cache's kernels and check again.",
        )
    if not as_json:
        print(f"\nAll {len(found)} checks passed.")


def _gpu_filters() -> Iterator["Finding"]:
    from cnn_cli.filtering.gpu_engine import findings

    return findings(notice)


def _print_machine(machine: dict[str, Any]) -> None:
    from textwrap import wrap

    from rich.filesize import decimal

    cached = [f"{part} {decimal(size)}" for part, size in machine["cache_bytes"].items()]
    gpus = [f"{it['name']}, {it['capability']}, {decimal(it['bytes'])}" for it in machine["gpus"]]
    rows = [
        ("cnn", f"{machine['cnn']}, Python {machine['python']}"),
        ("system", machine["system"]),
        ("libraries", " ".join(f"{name}=={it}" for name, it in machine["libraries"].items())),
        ("libvips", machine["libvips"] or f"FAILED: {machine['no_libvips']}"),
        ("cpu", "{cpu}; usable cores: {cores}; {vector_bits}-bit vectors".format_map(machine)),
        *(("gpu", text) for text in gpus or [f"none: {machine['no_gpu']}"]),
        ("cache", f"{machine['cache']}: {', '.join(cached) or 'empty'}"),
    ]
    for name, text in rows:
        lines = wrap(plain(text), 70, break_long_words=False, break_on_hyphens=False)
        print(f"{name:<10}" + f"\n{'':<10}".join(lines))
    print("\nRelative error against the float64 reference:")
    print(_ROW.format("back end", "primitive", "forward", "training", "").rstrip())
    sys.stdout.flush()


def _line(it: "Finding") -> str:
    verdict = "ok" if it.ok else f"FAILED: {it.problem or f'the limit is {it.tolerance:g}'}"
    errors = f"{it.forward:.1e}", "" if it.training is None else f"{it.training:.1e}"
    return _ROW.format(it.backend, it.name, *errors, plain(verdict))


def _record(it: "Finding") -> dict[str, Any]:
    return {
        "backend": it.backend,
        "primitive": it.name,
        "forward": it.forward if math.isfinite(it.forward) else None,
        "training": it.training if math.isfinite(it.training or 0) else None,
        "tolerance": it.tolerance,
        "ok": it.ok,
        "error": it.problem or None,
    }
