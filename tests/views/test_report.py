import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from cnn_cli.data.datasets.dataset import Split
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.metrics import Evaluation, Score, compare
from cnn_cli.tasks.task import Classification
from cnn_cli.training.events import EpochEnded
from cnn_cli.views.report import write_report
from cnn_cli.views.report_charts import chart


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.text = source, [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]

    @property
    def pictures(self):
        return [base64.b64decode(it["src"].partition(",")[2]) for it in self.all("img")]


@pytest.fixture
def page(tmp_path):
    def write(labels, guesses=None, history=(), images=None, files=None):
        """Picture i is of class i, round and round."""
        network = build(parse("dense"), Shape(4, 4, 1), len(labels))
        model = Model(
            network, {}, Classification(labels), Preprocessing((0,), (1,), 255, "resize"), labels[0]
        )
        evaluation = None
        if guesses is not None:
            images = np.zeros((len(guesses), 4, 4, 1), np.uint8) if images is None else images
            split = Split.of_arrays(images, np.arange(len(guesses)) % len(labels))
            split = replace(split, files=files and np.array(list(map(str, files)), object))
            evaluation = Evaluation(
                "validation",
                tuple(labels),
                compare(split.targets, np.eye(len(labels))[guesses]),
                split.source,
            )
        path = tmp_path / "report.html"
        write_report(path, model, str(tmp_path / "pets.safetensors"), evaluation, history)
        return Page(path.read_text("utf-8"))

    return write


def epoch(number, norms, validated=True):
    score = Score(1 / number, 9, 10)
    return EpochEnded(number, score, score if validated else None, 1, 1, norms)


def test_names_stay_text_and_nothing_is_loaded(page, tmp_path):
    labels = ('"><script>alert(1)</script>', "{{ 7 * 7 }} &amp; 猫", "bad\udcff\u202e")
    result = page(labels, [1, 2, 0], [epoch(1, {"conv1": 1})], files=["<img src=x>.png"] * 3)
    assert all(it in result.text for it in (*labels[:2], r"bad\udcff\u202e", "<img src=x>.png"))
    assert not result.all("script") + result.all("img") + result.all("link")
    assert not re.search(r"https?:|url\(|@import", result.source)
    assert str(tmp_path) not in result.source
    assert "0.00%" in result.text
    assert "0 of 3; 95% interval 0.0%-56.1%" in result.text


def test_thumbnails_are_upright_small_and_without_metadata(page, tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "a private name"})
    Image.new("RGB", (1200, 600), "red").save(tmp_path / "a.jpg", exif=exif, comment="private")
    Image.new("LA", (9, 9)).save(tmp_path / "b.png")
    result = page(("a", "b"), [1, 0], files=[tmp_path / "a.jpg", tmp_path / "b.png"])
    photo, clear = (Image.open(BytesIO(it)) for it in result.pictures)
    assert photo.size == (112, 224)
    assert photo.getpixel((50, 50)) == pytest.approx((255, 0, 0), abs=3)
    assert b"private" not in result.pictures[0]
    assert clear.getextrema() == (255, 255)
    assert str(tmp_path) not in result.source


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_arrays_of_any_range_are_drawn(page, channels):
    images = np.zeros((1, 1, 2, channels), np.float32) + np.float32([[-900], [40]])
    (picture,) = page(("a", "b"), [1], images=images).pictures
    assert np.asarray(Image.open(BytesIO(picture)).convert("L")).tolist() == [[0, 255]]


def test_a_large_run_makes_a_small_page(page):
    rng = np.random.default_rng(0)
    layers = [f"conv{it}" for it in range(50)]
    history = [epoch(it, dict(zip(layers, rng.random(50), strict=True))) for it in range(1, 2000)]
    result = page(
        tuple(f"class {it}" for it in range(1000)), rng.integers(1000, size=5000), history
    )
    assert len(result.source) < 400_000
    assert len(result.all("polyline")) == 54
    assert Image.open(BytesIO(result.pictures[0])).size == (125, 125)


def test_layers_that_join_later_keep_the_networks_order(page):
    history = [epoch(1, {"dense1": 2}), epoch(2, {"conv1": 0, "dense1": 1})]
    result = page(("a", "b"), [0, 1], history)
    assert result.text.index("conv1") < result.text.index("dense1")
    assert [len(it["points"].split()) for it in result.all("polyline")[-2:]] == [1, 2]
    assert "every picture was labelled rightly" in result.text


def test_one_epoch_with_nothing_held_out(page):
    result = page(("a", "b"), None, [epoch(1, {"conv1": np.nan}, validated=False)])
    assert "No pictures were held out" in result.text


def test_one_epoch_gives_numbers_and_no_curves(page):
    result = page(("a", "b"), [0, 1], [epoch(1, {"dense1": 0.35})])
    assert not result.all("svg")
    assert all(it in result.text for it in ("training1.00090.0%", "dense1 0.35"))


def test_points_lie_where_the_ticks_say():
    drawn = chart({"line": {1: 0.6, 3: 1.0, 5: 0.7}}, ".1%")
    assert drawn.lines[0].points == "0,100 50,0 100,75"
    assert {(100, "60%"), (75, "70%"), (0, "100%")} <= set(drawn.down)
    assert (50, "3") in drawn.across
    assert chart({"line": {1: 1.0}}, ".1%").down[-1] == (0, "100%")
    assert (50, "0.1") in chart({"line": {1: 0.01, 2: 1}}, log=True).down


def test_thinning_keeps_a_spike():
    values = dict.fromkeys(range(5001), 0.0) | {1250: 1.0}
    assert "25,0" in chart({"line": values}).lines[0].points.split()
