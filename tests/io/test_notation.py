import numpy as np
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.io.matrices.notation import looks_typed
from cnn_cli.io.matrices.text import parse_file, parse_typed

PRINTOUTS = [
    "np.array([[1, -2], [3, 4]])",
    "k = numpy.array([[1, -2],\n                 [3, 4]], dtype=np.float32)",
    "array([[ 1., -2.],\n       [ 3.,  4.]], dtype=float32)",
    "tensor([[[[ 1., -2.],\n          [ 3.,  4.]]]], device='cuda:0', grad_fn=<ViewBackward0>)",
    "tf.Tensor(\n[[ 1 -2]\n [ 3  4]], shape=(2, 2), dtype=int32)",
    "A =\n\n     1    -2\n     3     4\n",
    "ans =\r\n\r\n   1.0e+03 *\r\n\r\n    0.0010   -0.0020\r\n    0.0030    0.0040\r\n",
    "A = [1 -2\n     3 4];",
    "[1 -2]\n[3 4]",
    "{{1, -2}, {3, 4}}",
    "((1, -2), (3, 4))",
    "(1 \u22122; 3 4)",
    "| 1 -2 |\n| 3  4 |",
    "| 1 | -2 |\n|---|--:|\n| 3 | 4 |",
    "\u23a11 -2\u23a4\n\u23a33  4\u23a6",
    "```text\n1 -2\n3 4\n```",
    r"\begin{bmatrix} 1 & -2 \\ 3 & 4 \end{bmatrix}",
    r"$K = \frac{1}{2} \begin{pmatrix} 2&-4\\ 6&\frac{16}{2}\\ \end{pmatrix}$",
    r"\left[\begin{array}{cc} 1 & -2 \\ 3 & 4 \end{array}\right]",
    "1/2 [2 -4; 6 8]",
    "(1/2) * [2 -4; 6 8]",
    "0.5 \u00d7 [[2, -4], [6, 8]]",
    "[2 -4; 6 8]/2",
    "np.array([[2, -4], [6, 8]]) * 0.5",
]


@pytest.mark.parametrize("text", PRINTOUTS)
def test_a_printout_is_the_same_typed_or_in_a_file(text):
    assert looks_typed(text)
    for parse in parse_typed, parse_file:
        assert parse(text, "m").tolist() == [[[1], [-2]], [[3], [4]]]


@pytest.mark.parametrize("printed", [str, repr])
@pytest.mark.parametrize("shape", [(1, 30), (3, 24), (2, 3, 24), (4, 1)])
def test_rows_that_numpy_wraps_stay_whole(printed, shape):
    values = np.random.default_rng(0).normal(size=shape).round(3)
    read = parse_file(printed(values), "m").transpose(2, 0, 1)
    assert read.tolist() == values.reshape(-1, *shape[-2:]).tolist()


@pytest.mark.parametrize(
    "text",
    ["A(:,:,1) =\n\n  1  2\n\nA(:,:,2) =\n\n  3  4\n", "[1 2] | [3 4]", "[[1, 2]]\n|\n[[3, 4]]"],
)
def test_channels(text):
    assert parse_file(text, "m").tolist() == [[[1, 3], [2, 4]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1 2 3]'", "''' outside its brackets"),
        ("-[1 2]", "'-' is not a number"),
        ("[1 2]/0", "divided by zero"),
        ("[[1 2] 3]", "nested unevenly"),
        ("[1 2; 3 4], [5 6; 7 8]", "Put | between channels"),
        (str(np.ones((2, 1, 2, 2))), "more than three dimensions"),
        (str(np.ones((99, 99))), "values left out"),
        ("A =\n  Columns 1 through 2\n 1 2\n  Column 3\n 3", "mat2str"),
        ("1_0 2", "'1_0' is not a number"),
    ],
)
def test_what_could_be_misread_is_refused(text, cause):
    with pytest.raises(CnnError) as caught:
        parse_typed(text, "m")
    assert cause in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize(
    "name", ["scan (1).png", "[2] a.jpg", "a=1 b/", "2024", "$HOME", "my scans"]
)
def test_a_missing_file_is_not_taken_for_a_matrix(name):
    assert not looks_typed(name)
