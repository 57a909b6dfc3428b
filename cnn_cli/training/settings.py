"""The options of one training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from cnn_cli.geometry import MAX_SIZE, Pair
from cnn_cli.models.settings import Bgr, PixelRangeText
from cnn_cli.options.common import DEFAULT_MODEL, Gpu, Json, LabelColumn, Threads
from cnn_cli.options.declaration import Option
from cnn_cli.options.parsers import parse_pair


@dataclass(frozen=True)
class TrainSettings:
    """What the user asked for. None leaves a setting to the recipe."""

    data: Annotated[
        str,
        Option(
            "A folder with a subfolder a class; digits, mnist, fashion-mnist or cifar10; "
            "a CSV or .npz file; or a folder of IDX or CIFAR files.",
            "DATA",
            positional=True,
        ),
    ] = "digits"
    label_column: LabelColumn = None
    arch: Annotated[
        str, Option("auto, scratch, a preset (lenet5, resnet9...), a file, or layers.", "NETWORK")
    ] = "auto"
    from_: Annotated[
        str | None, Option("Fine-tune a model, or a pretrained network such as resnet18.", "MODEL")
    ] = None
    epochs: Annotated[int | None, Option("Passes over the data.", "N", min=1, max=MAX_SIZE)] = None
    time: Annotated[
        float | None, Option("Fit the schedule into this time.", "SECONDS", gt=0, max=MAX_SIZE)
    ] = None
    batch_size: Annotated[int | None, Option("Pictures in a step.", "N", min=1, max=MAX_SIZE)] = (
        None
    )
    lr: Annotated[float | None, Option("The peak learning rate.", "X", gt=0)] = None
    optimizer: Annotated[Literal["adamw", "sgd"], Option("SGD has Nesterov momentum.")] = "adamw"
    weight_decay: Annotated[
        float | None, Option("For conv and dense weights.", "X", min=0, max=MAX_SIZE)
    ] = None
    augment: Annotated[
        str, Option("auto, none, or some of flip,shift:2,rotate:10,zoom:0.1,shear:0.15.", "LIST")
    ] = "auto"
    size: Annotated[
        Pair | None, Option("Resize the pictures first.", "N|HxW", parse=parse_pair)
    ] = None
    pixel_range: PixelRangeText = None
    bgr: Bgr = None
    val: Annotated[
        float | None, Option("How much to validate on.  [default: 0.1]", "FRACTION", min=0, lt=1)
    ] = None
    patience: Annotated[
        int | None, Option("Stop after this many epochs with no gain.", "N", min=1)
    ] = None
    seed: Annotated[int, Option("Decides every random choice.", "N", min=0)] = 0
    precision: Annotated[
        Literal["auto", "fp32", "bf16"], Option("auto is fp32, or bf16 with --gpu.")
    ] = "auto"
    resume: Annotated[bool, Option("Carry on from the output's checkpoint.")] = False
    gpu: Gpu = False
    devices: Annotated[str | None, Option("Which GPUs share each batch.", "0,1|all")] = None
    threads: Threads = None
    assess: bool = False
    """Whether each validation picture's result is wanted, where there is no test split."""

    @property
    def arch_name(self) -> str:
        """`arch`, with "auto" and "scratch" in lower case and without spaces around them."""
        word = self.arch.strip().lower()
        return word if word in ("auto", "scratch") else self.arch


class TrainOutputs(NamedTuple):
    """Where the results go. These options have no bearing on what is learned."""

    output: Annotated[str, Option("The model file, or its folder/.", "FILE", "--output -o")] = (
        DEFAULT_MODEL
    )
    report: Annotated[Path | None, Option("Write a page about the run.", "FILE.html")] = None
    as_json: Json = False
