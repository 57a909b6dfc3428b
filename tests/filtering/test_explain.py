GRID = "1 2 3; 4 5 6; 7 8 9"


def test_the_whole_input_is_shown_with_what_no_window_reads(cnn):
    err = cnn("pool", GRID, "--explain").err
    assert "  1 2 3\n  4 5 6\n  7 8 9\n" in err
    assert "unread: the last row and column" in err


def test_padding_that_no_window_reaches_is_shown(cnn):
    err = cnn("convolve", "1 2; 3 4", "-k", "box:3", "--padding=1", "--stride=2", "--explain").err
    assert "  0 0 0 0\n  0 1 2 0\n  0 3 4 0\n  0 0 0 0\n" in err


def test_flipping_and_dilation_are_named(cnn):
    err = cnn("convolve", GRID, "-k", "1 2; 3 4", "--flip", "--dilation", 2, "--explain").err
    assert "kernel, flipped:\n  4 3\n  2 1\n" in err
    assert "stride 1 and dilation 2 gives 1x1" in err


def test_each_channel_has_its_own_sum(cnn):
    outcome = cnn("convolve", "1 2 | 3 4", "-k", "1 1 | 0 -1", "--bias", 5, "--explain")
    assert outcome.err.splitlines()[-3:] == [
        "  [0,0] 3 + (-4) = -1; plus bias 5 = 4",
        "    channel 1: 1*1 + 2*1 = 3",
        "    channel 2: 3*0 + 4*(-1) = -4",
    ]
    assert outcome.out == "4\n"


def test_a_sum_that_cancels_on_paper_is_zero(cnn):
    assert "(-0.3) = 0\n" in cnn("convolve", "1 1 1", "-k", "0.1 0.2 -0.3", "--explain").err
