import numpy as np
import pytest

from cnn_cli.io.units import TrainingValues, Units, UnknownUnitsError, levels_of, levels_of_many
from cnn_cli.models.format_1 import upgrade_export

RNG = np.random.default_rng(0)
PHOTOS = RNG.random((20, 12, 12, 3))
FADING = PHOTOS * np.geomspace(0.02, 1, 20)[:, None, None, None]
STANDARDISED = (PHOTOS - 0.1307) / 0.3081
STONES = np.eye(144)[:20].reshape(20, 12, 12, 1)


def trained_on(images):
    return Units.measured(levels_of_many(images))


@pytest.mark.parametrize("images", [PHOTOS, STONES])
@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.parametrize("stray", [1.3, 400, 1e9, -50])
def test_one_pixel_changes_nothing(images, white, stray):
    spoilt = images * white
    spoilt[7, 5, 5] = stray * white
    assert trained_on(spoilt).own == (0, white)
    assert Units().range_of(spoilt[7]) == Units().range_of(images[7] * white) == (0, white)


@pytest.mark.parametrize("count", [3, 20])
@pytest.mark.parametrize("gain", [1e-3, 0, 300, -1])
def test_one_picture_changes_nothing(count, gain):
    spoilt = PHOTOS[:count] * 255
    spoilt[1] *= gain
    assert levels_of_many(spoilt).usual_white == 255


@pytest.mark.parametrize(
    ("training", "pixels", "white"),
    [
        (np.uint8(PHOTOS * 255), PHOTOS[0] / 50, 1),
        (np.uint8(PHOTOS * 255), PHOTOS[0] > 0.5, 1),
        (np.uint8(PHOTOS * 255), np.uint8(PHOTOS[0] > 0.5), 1),
        (np.uint8(PHOTOS * 255), np.int64(PHOTOS[0] > 0.5), 1),
        (np.uint8(FADING * 255), np.uint8(PHOTOS[0] > 0.5), 255),
        (np.uint8(PHOTOS * 255), np.uint8(PHOTOS[0] * 3), 255),
        (np.uint8(PHOTOS * 255), np.int64(PHOTOS[0] * 3), 255),
        (np.uint8(PHOTOS * 40), np.uint8(PHOTOS[0] * 255), 255),
        (PHOTOS * 5, PHOTOS[0] * 15, 255),
        (STANDARDISED, STANDARDISED[0] / 3 - 0.28, 255),
        (PHOTOS * 2 - 1, PHOTOS[0], 1),
        (np.uint8(PHOTOS * 255), PHOTOS[0] * 20, 255),
        (np.uint8(PHOTOS * 255), np.uint16(PHOTOS[0] * 65535), 65535),
        (np.rint(PHOTOS * 255), PHOTOS[0], 1),
        (PHOTOS, PHOTOS[0] / 1000, 1),
        (PHOTOS, PHOTOS[0] * 255, 255),
        (PHOTOS, np.uint8(PHOTOS[0] * 9), 255),
        (PHOTOS, np.uint8(PHOTOS[0] > 0.5), 1),
        (PHOTOS * 5, PHOTOS[0] / 10, 255),
        (PHOTOS * 1000, PHOTOS[0], 65535),
        (np.uint16(PHOTOS * 65535), np.uint16(PHOTOS[0] * 100), 65535),
        (np.uint16(PHOTOS * 65535), np.uint8(PHOTOS[0] * 255), 255),
        (np.uint16(PHOTOS * 65535), PHOTOS[0], 1),
        (PHOTOS * 4 - 2, PHOTOS[0] * 6, 1),
    ],
)
@pytest.mark.parametrize("is_picture", [False, True])
def test_values_are_in_the_models_units_unless_plainly_in_others(
    training, pixels, white, is_picture
):
    assert trained_on(training).range_of(pixels, is_picture) == (0, white)


@pytest.mark.parametrize(
    ("training", "pixels"),
    [
        (np.uint8(PHOTOS * 255), PHOTOS[0] * 2 - 1),
        (np.uint8(PHOTOS * 255), PHOTOS[0] * 4.6 - 2),
        (np.uint8(PHOTOS * 255), np.uint16(PHOTOS[0] * 4095)),
        (np.uint8(PHOTOS * 255), PHOTOS[0] * 1e7),
        (np.uint8(PHOTOS * 17), PHOTOS[0]),
        (PHOTOS * 255, PHOTOS[0]),
        (PHOTOS * 4 - 2, np.uint8(PHOTOS[0] * 255)),
        (PHOTOS * 255, STANDARDISED[0]),
        (STANDARDISED, PHOTOS[0]),
        (STANDARDISED, np.uint8(PHOTOS[0] * 9)),
        (STANDARDISED, np.uint16(PHOTOS[0] * 255)),
        (np.rint(PHOTOS * 16), np.uint8(PHOTOS[0] * 255)),
        (np.uint8(PHOTOS * 16), np.uint8(PHOTOS[0] * 255)),
        (PHOTOS * 4.6 + 0.4, np.uint8(PHOTOS[0] * 255)),
        (PHOTOS * 4.6 + 0.4, np.uint16(PHOTOS[0] * 4095)),
        (np.uint16(PHOTOS * 4095), np.uint16(PHOTOS[0] * 65535)),
        (np.uint16(PHOTOS * 4095), np.uint16(PHOTOS[0] * 255)),
    ],
)
@pytest.mark.parametrize("is_picture", [False, True])
def test_values_that_could_be_in_several_units_are_refused(training, pixels, is_picture):
    with pytest.raises(UnknownUnitsError) as caught:
        trained_on(training).range_of(pixels, is_picture)
    assert "--pixel-range" in caught.value.hint


@pytest.mark.parametrize("is_picture", [False, True])
@pytest.mark.parametrize("level", [1000, 4095])
def test_a_model_of_any_photos_takes_dark_sixteen_bit_ones(level, is_picture):
    assert Units().range_of(np.uint16(PHOTOS[0] * level), is_picture) == (0, 65535)


def test_a_whole_set_without_negative_values_is_not_signed_data():
    with pytest.raises(UnknownUnitsError):
        trained_on(PHOTOS * 2 - 1).range_for(levels_of_many(PHOTOS), PHOTOS.dtype)


def test_a_large_sparse_picture_is_judged_by_all_its_values():
    pixels = np.zeros((1000, 1000, 1), np.float32)
    pixels.flat[1:10] = 200
    assert levels_of(pixels).usual_white == 255


@pytest.mark.parametrize(("low", "scale"), [(0, 1), (-1, 1), (0, 255), (0, 65535)])
@pytest.mark.parametrize("gain", [1, 0.05])
def test_a_model_of_format_1_reads_its_own_values(low, scale, gain):
    shares = low + PHOTOS * (1 - low)
    record = upgrade_export({"format": 1, "scale": scale, "seen": ""}, [shares.mean()], [0.3])
    units, pictures = Units(scale, TrainingValues(**record["values"])), shares * scale * gain
    assert units.range_for(levels_of_many(pictures), pictures.dtype) == (0, scale)
    assert units.range_of(np.uint8(PHOTOS[0] > 0.5), is_picture=True) == (0, 255)
