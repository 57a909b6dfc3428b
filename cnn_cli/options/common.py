"""Options that several commands share."""

from typing import Annotated

from cnn_cli.options.declaration import Option

DEFAULT_MODEL = "model.safetensors"
MODEL_HELP = "A model from cnn train, an ONNX file, or a pretrained network such as resnet18."

Json = Annotated[bool, Option("Print JSON Lines on stdout.", flags="--json")]
Gpu = Annotated[bool, Option("Run on CUDA.")]
Threads = Annotated[int | None, Option("CPU threads (every core).", "N", min=1, max=1024)]
Force = Annotated[bool, Option("Replace files under the names that cnn derives.")]
SkipExisting = Annotated[bool, Option("Leave results that are already there.")]
FilesFrom = Annotated[
    str | None,
    Option("Read input names, split by newlines or NULs, from FILE (- for stdin).", "FILE"),
]
ModelName = Annotated[str, Option(MODEL_HELP, "MODEL", "--model -m")]
Top = Annotated[int, Option("How many labels for each input.", "K", min=1)]
LabelColumn = Annotated[str | None, Option("Which column of a CSV holds the labels.", "NAME")]
