"""cnn export: a model as an ONNX file."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.models.settings import Labels, OnnxSettings
from cnn_cli.options.common import DEFAULT_MODEL, MODEL_HELP, Force, Json, SkipExisting
from cnn_cli.options.declaration import Option
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice, print_json

_OTHER_FORMATS = """
    safetensors pt pth ptl pte pt2 torchscript jit ckpt pkl pickle joblib npy npz mat t7
    tflite lite litert tf tfjs pb pbtxt savedmodel keras h5 hdf5 mlmodel mlmodelc mlpackage coreml
    ort onnxtxt onnxtext onnxjson textproto txtpb prototxt engine plan trt caffemodel weights
    param params ncnn mnn tnn rknn hef dlc blob nb om kmodel pdmodel pdparams nnef gguf ggml
    msgpack mlir vmfb pmml yaml yml zst 7z
"""
"""Suffixes of model and weight files, and a few others that `mimetypes` may not know."""


def export(
    *,
    name: Annotated[str, Option(MODEL_HELP, "MODEL", positional=True)] = DEFAULT_MODEL,
    output: Annotated[
        str | None, Option("A file, a folder/, or - for stdout.", "FILE", "--output -o")
    ] = None,
    force: Force = False,
    skip_existing: SkipExisting = False,
    as_json: Json = False,
    labels: Labels = None,
    onnx: OnnxSettings,
) -> None:
    """Write a model as ONNX, to run it anywhere.

    \b
      cnn export pets.safetensors            # writes pets.onnx beside it
      cnn export resnet18 -o imagenet.onnx
      cnn export theirs.onnx --labels cat,dog --mean 0.5 --std 0.5 -o labelled.onnx

    The file takes float32 NxCxHxW pixels in 0-1, for any N, and gives probabilities. Normalisation
    is inside it, and the labels are in its metadata.
    """
    if output == "-" and as_json:
        raise UsageError("--json does not go with -o -")
    if output == "-" and sys.stdout.isatty():
        raise UsageError("an ONNX file is not text for a terminal", "Pipe it, or name a file.")
    target, derived = _target(name, output)

    with lasting_imports():
        from cnn_cli.io.files.saving import saving
        from cnn_cli.models.onnx.exporting import to_onnx
        from cnn_cli.models.sources import files_of, open_model

    with ProgressView() as view:
        model = open_model(name, view.notify, onnx.overrides(labels))
    if target is None:
        sys.stdout.buffer.write(to_onnx(model))
        return
    inputs = [*files_of(name), Path(labels or "")] if target.is_file() else []
    if any(os.path.isfile(path) and target.samefile(path) for path in inputs):
        raise CnnError(f"{target} is an input, so it is not overwritten", "Choose another -o.")
    if skip_existing and target.is_file():
        notice(f"Kept {target}.")
    else:
        with saving(target, derived, force) as stream:
            stream.write(to_onnx(model))
        height, width, channels = model.network.input.shape
        notice(
            f"Wrote {target}: Nx{format_shape((channels, height, width))} pixels in 0-1 to "
            f"Nx{len(model.labels)} {model.task.output_name}."
        )
    if as_json:
        print_json({"input": name, "output": str(target), "error": None})


def _target(name: str, output: str | None) -> tuple[Path | None, bool]:
    """The file to write, or None for stdout, and whether we chose its name."""
    from cnn_cli.io.files.atomic import names_folder

    if output == "-":
        return None, False
    file = f"{Path(name).stem}.onnx"
    if output is None:
        return Path(name).parent / file, True
    if names_folder(output):
        return Path(output, file), True
    if _names_another_format(suffix := Path(output).suffix.lower()):
        raise UsageError(
            f"-o {output} names a {suffix} file, and export writes only ONNX", "Use .onnx."
        )
    return Path(output), False


def _names_another_format(suffix: str) -> bool:
    """An unknown suffix, as in `model.v2` or a name from `mktemp`, is allowed."""
    import mimetypes

    from cnn_cli.io.images.formats import SUFFIXES

    common = mimetypes.MimeTypes()
    known = common.types_map[True] | common.encodings_map | common.suffix_map | SUFFIXES
    is_known = suffix in known or suffix[1:] in _OTHER_FORMATS.split()
    return is_known and suffix not in (".onnx", ".bin")
