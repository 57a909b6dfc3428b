import json
import shlex

import pytest

KERAS = "conv(32,3), relu, maxpool(2), conv(64,3), relu, maxpool(2), flatten, dropout(0.5), dense"


@pytest.fixture
def shape(cnn):
    return lambda line: cnn("shape", *shlex.split(line))


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("--h 32 --f 5 --s 1 --p 1", "30"),
        ("--h 32 --c 1 --f 5 --p 1 --k 50", "30x30x50"),
        ("--h 32 --f 3 --out 32 --solve p", "1"),
        ("--h 56 --c 96 --window 7", "64x49x96"),
        ("--h 5 --f 3", "3"),
        ("--h 5 --f 3 --s 2", "2"),
        ("--h 5 --c 3 --f 3 --k 2 --s 2 --p 1", "3x3x2"),
        ("--h 56 --c 5 --f 3 --k 10 --s 2", "27x27x10"),
        ("--height 7 --width 7 --filter 3 --stride 2 --padding same", "4x4"),
        ("--h 7 --f 3 --p full --dilation 2", "11"),
        ("--h 7 --f 1x3", "7x5"),
        ("--input 8x6x3 --f 3 --p 0,1,0,0 --filters 4", "7x4x4"),
        ("--h 7 --f 2 --s 2 --ceil", "4"),
        ("--h 8 --f 3 --s 2 --p 1 --transpose --output-padding 1", "16"),
        ("--f 3 --s 2 --out 4 --solve h", "9\n10"),
        ("--h 10 --w 9 --s 2 --out 4x4 --solve f", "3"),
    ],
)
def test_stdout_is_the_bare_answer(shape, line, answer):
    assert shape(line) == (0, f"{answer}\n".encode(), "")


@pytest.mark.parametrize(
    ("line", "output", "params", "macs"),
    [
        ("--h 32 --f 5 --p 1 --k 50", [30, 30, 50], 1300, 1125000),
        ("--h 5 --c 3 --f 3 --k 2 --s 2 --p 1", [3, 3, 2], 56, 486),
        ("--h 4 --c 8 --f 3 --k 8 --groups 8 --no-bias", [2, 2, 8], 72, 288),
        ("--h 4 --c 3 --f 2 --s 2 --k 5 --transpose", [8, 8, 5], 65, 960),
    ],
)
def test_json_has_the_costs(shape, line, output, params, macs):
    record = json.loads(shape(f"{line} --json").out)
    assert record == {"output": output, "params": params, "macs": macs}


def test_endless_solutions_stop_and_say_so(shape):
    result = shape("--h 8 --f 3 --out 1 --solve s")
    assert result.out.split() == ["6", "7", "8", "9", "10"]
    assert "every larger s" in result.err


def test_windows_that_do_not_divide_say_so(shape):
    result = shape("--h 57 --c 3 --window 7")
    assert result.out == "81x49x3\n"
    assert "padded to 63x63" in result.err


def test_an_input_written_channels_first_is_noticed(shape):
    assert "is 224x224x3 here" in shape("--input 3x224x224 --f 3").err
    assert not shape("--input 3x3x3 --f 3").err


def test_the_working_goes_to_stderr(shape):
    result = shape("--h 56 --c 5 --f 3 --k 10 --s 2 --explain")
    assert result.out == "27x27x10\n"
    assert "floor((56 + 2*0 - 3) / 2) + 1 = 27" in result.err
    assert "10x5x3x3 = 450 + 10 biases: 460 parameters" in result.err
    assert f"fully connected, 7290x15680: {7290 * 15681:,} parameters" in result.err
    assert "the last row and column" in result.err
    assert "unread" not in shape("--h 56 --f 3 --s 2 --p 1 --explain").err


def test_the_working_shows_a_window_that_rounding_up_does_not_add(shape):
    result = shape("--h 5 --f 2 --s 2 --p 1 --ceil --explain")
    assert "ceil((5 + 2*1 - 2) / 2) + 1 = 4" in result.err
    assert "past the input: 3" in result.err


def test_the_keras_network(shape):
    record = json.loads(shape(f"--arch '{KERAS}' --input 28x28x1 --json").out)
    assert (record["output"], record["params"], record["macs"]) == ([10], 34_826, 2_440_960)
    fields = {layer["name"]: layer["receptive_field"] for layer in record["layers"]}
    assert [fields[name] for name in ("conv1", "maxpool1", "conv2", "maxpool2")] == [3, 4, 8, 10]


def test_the_table(shape):
    result = shape("--arch 'conv(4,3), conv(2,3,stride=2), dense' --input 9x9x3 --classes 5")
    assert [line.split() for line in result.out.splitlines()[1:]] == [
        ["input", "9x9x3", "972", "B"],
        ["conv1", "3x3", "7x7x4", "112", "5,292", "3", "784", "B"],
        ["conv2", "3x3/2", "3x3x2", "74", "648", "5", "72", "B"],
        ["dense1", "5", "95", "90", "9", "20", "B"],
        ["total", "281", "6,030", "1.8", "kB"],
    ]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--h 3 --f 5", 1, "5x5 window is larger than its 3x3 input"),
        ("--h 1 --f 1 --p 3 --transpose", 1, "trims away"),
        ("--h 8 --c 3 --f 1 --k 4 --groups 2", 1, "must divide"),
        ("--h 32 --f 3 --out 33 --solve p", 1, "p=1 gives 32, p=2 gives 34"),
        ("--h 32 --p same --out 30 --solve f", 1, "It is 32 for every f"),
        (f"--input 28x28 --arch '{'conv(8,3), maxpool(2),' * 4}'", 1, "conv4 gets 1x1x8"),
        (f"--input 28x28 --arch '{'conv(8,3), maxpool(2),' * 4}'", 1, "pad=same"),
        ("--h 8 --arch 'res(conv(1,3))'", 1, "6x6x1, which cannot be added to 8x8x1"),
        ("missing.safetensors", 1, "no such model file"),
        ("scratch", 2, "needs --arch"),
        ("lenet5 --f 3", 2, "--f does not go with a preset"),
        ("32x32x3", 2, "--input 32x32x3"),
        ("--h 8 --k 3", 2, "--k counts the filters"),
        (f"--h 1 --arch '{'maxpool(1,1000000),' * 999}'", 1, "strides so far"),
        ("--h 1 --f 1000000 --d 1000000 --p full --out 2 --solve s", 1, "too many to list"),
        ("", 2, "input's size is missing"),
        ("--h 8", 2, "filter's size is missing"),
        ("--h 0 --f 1", 2, "at least 1"),
        ("--h 8 --f 3 --s 0", 2, "--s must be from 1"),
        ("--h 8 --f 2.5", 2, "whole numbers"),
        ("--h 8 --f 3 --p smae", 2, "Did you mean 'same'?"),
        ("--h 8 --f 3 --solve p", 2, "go together"),
        ("--h 8 --f 3 --p 0 --solve p --out 8", 2, "--p is the unknown"),
        ("--h 8 --f 3 --arch lenet5", 2, "--f does not go with --arch"),
        ("--h 8 --f 3 --ceil --transpose", 2, "--ceil does not go"),
    ],
)
def test_a_failure_is_one_line(shape, line, status, words):
    result = shape(line)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert words in result.err


@pytest.mark.parametrize(
    ("line", "params", "output"),
    [
        ("lenet5", 61_706, [10]),
        ("VGG16", 138_357_544, [1000]),
        ("resnet18 --input 64 --classes 5", 11_179_077, [5]),
        ("unet --input 64x32", 31_031_810, [64, 32, 2]),
        ("dinov2_small --input 518", 22_056_192, [768]),
    ],
)
def test_a_preset_has_its_published_input_and_classes_unless_given(shape, line, params, output):
    record = json.loads(shape(f"{line} --json").out)
    assert (record["params"], record["output"]) == (params, output)
