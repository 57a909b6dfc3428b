import random

import pytest

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.ops import OPS
from cnn_cli.graph.ops.activations import ACTIVATIONS
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Conv, Dense, Flatten
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.ops.pooling import AvgPool, GlobalAverage, MaxPool
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.grammar import MAX_CHARACTERS, MAX_NESTING, parse
from cnn_cli.nn.layers import Residual, build
from cnn_cli.nn.presets import resolve

RELU = OPS["relu"]()
SHAPE = Shape(28, 28, 1)


def test_every_argument_reaches_its_field():
    text = """conv(8,3x5,2,(1,2,3,4),dilation=(2,1),groups=2,bias=False), bn(1e-3),
        avgpool(3,2,1,True,count_pad=True), res(relu, skip=[gap]), dropout(.2), dense(7), dense"""
    assert parse(text) == (
        Conv(8, (3, 5), stride=2, pad=(1, 2, 3, 4), dilation=(2, 1), groups=2, bias=False),
        BatchNorm(eps=0.001),
        AvgPool(3, stride=2, pad=1, ceil=True, count_pad=True),
        Residual((RELU,), skip=(GlobalAverage(),)),
        Dropout(0.2),
        Dense(7),
        Dense(),
    )


@pytest.mark.parametrize(
    "text",
    [
        "conv(8,3,pad=same),relu,dense",
        "Conv( 8 , 3 , pad = 'same' , ) , ReLU() , Dense() ,",
        '\ufeff# a stem\r\nconv(8,3,\r\n  pad="same")  # keeps the size\r\n\r\nrelu\r\ndense\r\n',
        "CONV(8,3,pad=\u201csame\u201d)->ReLU \u2192 dense;",
        "conv(size=3, filters=8, pad=same) relu dense",
    ],
)
def test_spellings_of_one_network(text, tmp_path):
    (file := tmp_path / "my net (1).txt").write_bytes(text.encode())
    expected = Conv(8, 3, pad="same"), RELU, Dense()
    assert resolve(text, SHAPE) == resolve(str(file), SHAPE) == expected


def random_layers(rng, depth=0):
    def size():
        return rng.choice([1, 2, 7, (3, 3), (1, 5)])

    def pad():
        return rng.choice([0, 2, "same", "valid", "full", (0, 1), (1, 0, 2, 3)])

    def switch():
        return rng.random() < 0.5

    makers = [
        lambda: Conv(rng.randint(1, 99), size(), size(), pad(), size(), 2, switch()),
        lambda: MaxPool(size(), rng.choice([None, size()]), pad(), switch()),
        lambda: AvgPool(size(), size(), pad(), switch(), switch()),
        lambda: BatchNorm(10 ** rng.uniform(-9, 0)),
        lambda: Dropout(rng.choice([0.5, 0, rng.random()])),
        lambda: Dense(rng.choice([None, 5])),
        lambda: OPS[rng.choice(ACTIVATIONS)](),
        Flatten,
        GlobalAverage,
    ]
    if depth < 2:
        inner = random_layers(rng, depth + 1)
        makers.append(lambda: Residual(inner, inner[: rng.randint(0, 2)]))
    return tuple(rng.choice(makers)() for _ in range(rng.randint(1, 5)))


def describe(layers):
    def one(layer):
        if isinstance(layer, Residual):
            return f"res({describe(layer.body)}, skip=[{describe(layer.skip)}])"
        given = [f"{name}={value}" for name, value in vars(layer).items() if value is not None]
        return f"{layer.kind}({','.join(given)})"

    return ", ".join(map(one, layers))


def test_described_layers_parse_back():
    rng = random.Random(0)
    for _ in range(300):
        layers = random_layers(rng)
        assert parse(describe(layers)) == layers


def test_mangled_text_parses_or_is_a_usage_error():
    rng = random.Random(1)
    refused = 0
    for _ in range(1000):
        text = describe(random_layers(rng))
        cut = rng.randrange(len(text))
        try:
            layers = parse(
                text[:cut] + rng.choice("()[],=x-.#9 ") + text[cut + rng.randint(0, 3) :]
            )
        except UsageError:
            refused += 1
        else:
            assert parse(describe(layers)) == layers
    assert refused > 500


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("conv(8,3), rleu", "Did you mean 'relu'?"),
        ("conv(8,3,strid=2)", "Did you mean 'stride'?"),
        ("conv(8,3,pad=smae)", "Did you mean 'same'?"),
        ("res(relu, skp=[relu])", "Did you mean 'skip'?"),
        ("flatten, Linear(10)", "Did you mean 'dense'?"),
        ("conv(8,kernel_size=3)", "Did you mean 'size'?"),
        ("Conv2d(3,16,3)", "the input's channels are worked out"),
        ("resnet81", "Did you mean 'resnet18'?"),
        ("relu\nconv(8)\nrelu", "line 2: conv needs its size"),
        ("conv(0,3)", "filters must be a whole number from 1"),
        ("conv(8,2.5)", "size must be a whole number"),
        ("conv(True,3)", "filters must be"),
        ("conv(8,3,pad=-1)", "pad must be"),
        ("conv(8,3,pad=(1,2,3))", "pad must be"),
        ("conv(8,3,stride=2,1)", "put a pair in brackets"),
        ("conv(8,3,size=3)", "size twice"),
        (f"dense({'9' * 5000})", "from 1 to 1,000,000"),
        ("dropout(1)", "below 1"),
        ("bn(nan)", "above 0"),
        ("relu(2)", "takes no arguments"),
        ("dense(1,2)", "too many arguments"),
        ("conv(8,3", "expected ',' or ')'"),
        ("relu)", "expected a layer after 'relu'"),
        ("res()", "at least one layer"),
        ("gate(sigmoid, skip=[relu])", "gate has no argument 'skip'"),
        ("concat()", "Write concat([], [conv"),
        ("concat(relu, tanh)", "expected '[' after 'concat('"),
        ("concat([relu], [tanh]", "expected '['"),
        ("concat([" * 5000, f"more than {MAX_NESTING} deep"),
        ("# nothing", "no layers"),
        ("res(" * 5000, f"more than {MAX_NESTING} deep"),
        ("relu," * MAX_CHARACTERS, "longer than 100,000"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_text_is_named(text, words):
    with pytest.raises(UsageError) as caught:
        resolve(text, SHAPE)
    assert words in f"{caught.value.message} {caught.value.hint}"


def test_bad_files_are_named(tmp_path):
    with pytest.raises(CnnError, match="no such architecture file"):
        resolve(str(tmp_path / "net.txt"), SHAPE)
    (tmp_path / "net.txt").write_text("relu", encoding="utf-16")
    with pytest.raises(CnnError, match="not UTF-8"):
        resolve(str(tmp_path / "net.txt"), SHAPE)


@pytest.mark.parametrize(
    ("preset", "params", "billions_of_macs"),
    [
        ("alexnet", 61_100_840, 0.71),
        ("vgg16", 138_357_544, 15.47),
        ("googlenet", 6_624_904, 1.5),
        ("resnet18", 11_689_512, 1.81),
        ("resnet34", 21_797_672, 3.66),
        ("resnet50", 25_557_032, 4.09),
        ("densenet121", 7_978_856, 2.83),
        ("mobilenet_v2", 3_504_872, 0.3),
        ("mobilenet_v3_large", 5_483_032, 0.22),
        ("efficientnet_b0", 5_288_548, 0.39),
        ("convnext_tiny", 28_589_128, 4.46),
    ],
)
def test_presets_have_torchvisions_published_sizes(preset, params, billions_of_macs):
    shape = Shape(224, 224, 3)
    network = build(resolve(preset, shape), shape, 1000)
    assert (network.params, round(network.macs / 1e9, 2)) == (params, billions_of_macs)


def test_a_residual_body_is_numbered_before_its_skip():
    network = build(parse("res(conv(4,3,pad=1), skip=[conv(4,1)])"), SHAPE, 10)
    shapes = {parameter.name: parameter.shape for parameter in network.parameters}
    assert (shapes["conv1.weight"], shapes["conv2.weight"]) == ((4, 1, 3, 3), (4, 1, 1, 1))
