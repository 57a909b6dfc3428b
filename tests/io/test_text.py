import numpy as np
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.io.matrices.text import decode, format_matrix, parse_file, parse_typed

CLEAN = [[-1.5, 2, 0], [0.25, 1000, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "-1.5 2 0\n0.25 1000 6\n",
        "\ufeff-1.5,2,0\r\n0.25,1000,6\r\n",
        "-1.5, 2, 0,\r.25, 1e3, +6,\r",
        "-1,5;2;0\n0,25;1000;6\n",
        "sep=;\n;;;;\n;-1,5;2;0;\n;0,25;1000;6;\n",
        "-1,5\t2\t0\n0,25\t1000\t6\n",
        '"-1,5",2,0\n"0,25","1000",6\n',
        "# a title\n\n  \u22121.5   2\t0  # the first row\n\n1/4 1000 6",
        "-1.5 2 0;\n0.25 1000 6;\n",
        "-1.5 2 0; 0.25 1000 6\n",
        "[[-1.5 2. 0.]\n [0.25 1000. 6.]]\n",
    ],
)
def test_files_as_people_save_them(text):
    assert parse_file(decode(text.encode(), "m"), "m")[..., 0].tolist() == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "-3/2 2 0; 1/4 1000 6;",
        "-1.5,2,0;0.25,1000,6",
        "[[-1.5,2,0],[1/4,1e3,6]]",
        "[-1.5 2 0; .25 1000 6]",
    ],
)
def test_typed_forms(text):
    assert parse_typed(text, "m")[..., 0].tolist() == CLEAN


@pytest.mark.parametrize("text", ["1 2; 3 4 | 5 6; 7 8", "[[[1,2],[3,4]], [[5,6],[7,8]]]"])
def test_typed_channels(text):
    assert parse_typed(text, "m").tolist() == [[[1, 5], [2, 6]], [[3, 7], [4, 8]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n\n4 5\n", "line 3: its length is 2"),
        ("1,,3\n4,5,6\n", "line 1: a value is missing"),
        ("1\t\t3\n4\t\t6\n7\t8\t9\n", "line"),
        ("left,right\n1,2\n", "line 1: 'left' is not a number"),
        ("1,234;5\n6;7\n", "1,234 could be 1234 or 1.234"),
        ("0,5;1.100\n2;3\n", "line 1: 1.100 could be 1100 or 1.100"),
        ('2,3\n"0,5",1.125\n', "line 2: 1.125 could be 1125 or 1.125"),
        ("1;1.125\n2;3\n", "1.125 could be 1125"),
        ("1\t4.000\n2\t3\n", "4.000 could be 4000"),
        ("1\t4 000\n2\t3 000\n", "'4 000' is not a number"),
        ("0,5 0,5\n1 1\n", "'0,5' could be one number or two"),
        ("1,2;3,4", "could be a decimal number or a row"),
        ("1.234,5;1\n1;1\n", "'1.234,5' is not a number"),
        ("#DIV/0!,2\n3,4\n", "line 1: '#DIV/0!' is not a number"),
        ("1,#N/A\n3,#N/A\n", "line 1: '#N/A' is not a number"),
        ("1/0 1\n", "divides by zero"),
        ("1;2;3\n#NV;1;2\n4;5;6\n", "line 2: '#NV' is not a number"),
        ("1,#N/D\n3,#\u00a1DIV/0!\n", "line 1: '#N/D' is not a number"),
        ("1\t\t3\n4\t5\t\n\t8\t9\n", "line 1: a value is missing"),
        ("# nothing\n", "no numbers"),
        ("1 2\n3 4\n|\n5 6\n", "channel 2 has 1 rows"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(CnnError, match=cause):
        parse_file(text, "m")


@pytest.mark.parametrize(
    "text",
    ["1.125\t2\n", "1.125;2.000\n", "1.125;2.0\n", "1.1250;2\n", "1.1250;2,0\n", "1.125,2\n"],
)
def test_three_decimals_are_not_always_taken_for_thousands(text):
    assert parse_file(text, "m").ravel().tolist() == [1.125, 2]


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_what_is_printed_reads_back_to_nine_digits(separator):
    values = np.random.default_rng(0).normal(size=(3, 4, 2)) * [1e-7, 1e12]
    values[0, 0] = np.nan, -np.inf
    text = format_matrix(list(values.transpose(2, 0, 1)), separator, ["a", "b"])
    np.testing.assert_allclose(parse_file(text, "m"), values, rtol=5e-9)
