"""The options that describe one layer, or a whole network, to `cnn shape` and `output_shape`."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

from cnn_cli.errors import UsageError
from cnn_cli.geometry import MAX_SIZE, Padding, Pair
from cnn_cli.nn.sizing import Setup
from cnn_cli.options.declaration import Option
from cnn_cli.options.parsers import parse_padding, parse_pair

if TYPE_CHECKING:
    from cnn_cli.graph.graph import Graph


def count_option(help: str, flags: str = "", least: int = 1) -> Option:
    return Option(help, "N", flags, min=least, max=MAX_SIZE)


class LayerSettings(NamedTuple):
    """None means that an option was not given, and leaves it to the default in `Setup`."""

    size: Annotated[
        Pair | None,
        Option("Filter size.", "N|HxW", "--f --filter --filter-size --size", parse=parse_pair),
    ] = None
    filters: Annotated[int | None, count_option("How many filters.", "--k --filters")] = None
    stride: Annotated[
        Pair | None, Option("Stride (1).", "N|HxW", "--s --stride", parse=parse_pair)
    ] = None
    padding: Annotated[
        Padding | None,
        Option("Padding (0).", "N|same|valid|full", "--p --padding", parse=parse_padding),
    ] = None
    dilation: Annotated[
        Pair | None, Option("Dilation (1).", "N|HxW", "--d --dilation", parse=parse_pair)
    ] = None
    groups: Annotated[int | None, count_option("Groups of channels (1).")] = None
    no_bias: Annotated[bool, Option("Count no biases.")] = False
    ceil: Annotated[bool, Option("Round up, as pooling may.")] = False
    transpose: Annotated[bool, Option("A transposed convolution.")] = False
    output_padding: Annotated[int | None, count_option("Extra rows, when transposed.", least=0)] = (
        None
    )

    def setup(self, extent: Pair, channels: int) -> Setup:
        if self.transpose and self.ceil:
            raise UsageError("--ceil does not go with --transpose")
        if self.output_padding and not self.transpose:
            raise UsageError("--output-padding needs --transpose")
        given = {name: value for name, value in self._asdict().items() if value is not None}
        given["bias"] = not given.pop("no_bias")
        return Setup(*extent, channels, **given)


class NetworkSettings(NamedTuple):
    arch: Annotated[str | None, Option("A preset, a file or layers.", "ARCH")] = None
    classes: Annotated[int | None, count_option("Units of a bare dense (10).")] = None

    def build(self, extent: Pair, channels: int) -> "Graph":
        from cnn_cli.graph.tensors import Shape
        from cnn_cli.nn.layers import build
        from cnn_cli.nn.presets import resolve

        assert self.arch is not None
        shape = Shape(*extent, channels)
        return build(resolve(self.arch, shape), shape, self.classes or 10)
