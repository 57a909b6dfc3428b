"""cnn convolve: slide kernels over pictures, arrays and matrices."""

from dataclasses import replace
from typing import Annotated

from cnn_cli.cli.matrix_command import InputNames, MatrixCommand
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError
from cnn_cli.filtering.settings import ConvolveSettings, FilterSettings
from cnn_cli.options.declaration import Option
from cnn_cli.views.terminal import notice

COMMAND_CLASS = MatrixCommand
LISTED_BEFORE = {"output": "stride", "sheet": "explain", "layout": "explain", "seed": "explain"}


def _kernel_names() -> list[str]:
    from cnn_cli.filtering.kernels.named import NAMED

    return [*NAMED]


def convolve(
    *,
    inputs: InputNames = None,
    kernel: Annotated[
        list[str] | None,
        Option(
            "A name (see cnn kernels), typed rows, a file, or MODEL.safetensors:conv1. "
            "Repeat it for a bank.",
            "K",
            "--kernel -k",
            complete=_kernel_names,
        ),
    ] = None,
    then: Annotated[
        list[str] | None, Option("Filter the result again.", "K", complete=_kernel_names)
    ] = None,
    sheet: Annotated[bool, Option("Draw a bank as one labelled contact sheet.")] = False,
    convolution: ConvolveSettings,
    settings: FilterSettings,
) -> None:
    """Slide a kernel over pictures, arrays or text matrices.

    \b
      cnn convolve img.png --kernel edge                  # writes img_edge.png
      cnn convolve photos/ -k gaussian:2 --then sobel -o out/
      cnn convolve img.png -k sobel-x -k sobel-y -k edge --sheet -o maps.png
      cat img.png | cnn convolve - -k sharpen | cnn pool - > small.png
      cnn convolve "1 2 3; 4 5 6; 7 8 9" -k "1 0; 0 -1" --explain
    """
    if not kernel:
        raise UsageError("no kernel is given", "Add one such as -k edge; 'cnn kernels' lists them.")
    with lasting_imports():
        from cnn_cli.cli.filter_run import run_filters
        from cnn_cli.filtering.kernels.parsing import parse_kernel

    bank, later = (
        [parse_kernel(spec, convolution.layout, convolution.seed) for spec in specs]
        for specs in (kernel, then or [])
    )
    for each in (*bank, *later):
        if each.note:
            notice(each.note)
    chains = convolution.chains(bank, later)
    run_filters(inputs or [], replace(settings, chains=chains, sheet=sheet))
