import numpy as np
import pytest

from tests.models.onnx_helpers import opened, pixels_for, probabilities

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Classifier(nn.Module):
    def __init__(self, flatten, end):
        super().__init__()
        self.flatten, self.end = flatten, end
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 4, padding="same"), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(3, 1, 1)
        )
        self.body = nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6), nn.SiLU()
        )
        self.skip = nn.Conv2d(4, 6, 1, 2)
        self.inner = nn.Sequential(nn.BatchNorm2d(6), nn.ReLU(), nn.Conv2d(6, 6, 2, groups=3))
        self.head = nn.Sequential(
            nn.Dropout(), nn.Linear(6, 7, bias=False), nn.BatchNorm1d(7), nn.Tanh(), nn.Linear(7, 5)
        )
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                    nn.init.uniform_(values, 0.2, 1)

    def forward(self, x):
        x = self.stem((x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / 0.25)
        x = self.body(x) + self.skip(x)
        x = x + self.inner(functional.pad(x, (0, 1, 0, 1)))
        x = functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True)
        return self.end(self.head(self.flatten(functional.adaptive_avg_pool2d(x, 1))))


PLAIN = lambda x: torch.flatten(x, 1), lambda x: x
VIEWED = lambda x: x.view(x.size(0), -1), lambda x: x.log_softmax(1)
AVERAGED = lambda x: x.mean((2, 3)), lambda x: x.softmax(-1)
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


@pytest.mark.parametrize(
    ("style", "options"),
    [
        (PLAIN, {"dynamo": False, "opset_version": 9}),
        (VIEWED, {"dynamo": False, "opset_version": 11, **ANY_BATCH}),
        (VIEWED, {"dynamo": False, "opset_version": 13, "do_constant_folding": False, **ANY_BATCH}),
        (AVERAGED, {"dynamo": False, "opset_version": 20}),
        (VIEWED, {"dynamo": True, "dynamic_shapes": ({0: "n"},)}),
        (PLAIN, {"dynamo": True, "opset_version": 18, "optimize": False}),
    ],
)
def test_pytorchs_exports_give_pytorchs_probabilities(style, options, tmp_path):
    if options["dynamo"]:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    module = Classifier(*style).eval()
    example = torch.zeros(1 + ("dynamic_shapes" in options), 3, 12, 9)
    torch.onnx.export(module, (example,), tmp_path / "m.onnx", verbose=False, **options)
    model = opened(tmp_path / "m.onnx")
    pixels = pixels_for(model)
    expected = module(torch.from_numpy(pixels)).detach()
    expected = expected if style is AVERAGED else expected.softmax(1)
    np.testing.assert_allclose(probabilities(model, pixels), expected, atol=1e-6)
    assert model.preprocessing.mean == (0.4, 0.5, 0.6)
