"""The same layers in PyTorch: the independent reference for tests, and the peer for benchmarks."""

import torch
from torch import nn
from torch.nn import functional

from cnn_cli.nn import layers

ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


class Residual(nn.Module):
    def __init__(self, body, skip):
        super().__init__()
        self.body, self.skip = body, skip

    def forward(self, x):
        return self.body(x) + self.skip(x)


class Dense(nn.Linear):
    def forward(self, x):
        return functional.linear(x.flatten(1), self.weight, self.bias)


class BatchNorm(nn.BatchNorm2d):
    def _check_input_dim(self, x):
        """Vectors are normalised too."""


def build(network):
    """The module, and for each of cnn's parameter names its submodule and attribute."""
    placed, owners = iter(network.placed), {}

    def chain(members):
        return nn.Sequential(*map(convert, members))

    def convert(layer):
        inner = (chain(layer.body), chain(layer.skip)) if isinstance(layer, layers.Residual) else ()
        name, _, op = next(placed)
        module = Residual(*inner) if inner else single(layer, op)
        for part in module if isinstance(module, nn.Sequential) else [] if inner else [module]:
            owners.update({f"{name}.{key}": (part, key) for key in part.state_dict()})
        return module

    return chain(network.layers), owners


def single(layer, op):
    channels = op.x.shape.channels
    match layer:
        case layers.Conv():
            top, bottom, left, right = op.window.padding
            even = (top, left) == (bottom, right)
            settings = layer.stride, (top, left) if even else 0, layer.dilation, layer.groups
            conv = nn.Conv2d(channels, layer.filters, layer.size, *settings, bias=layer.bias)
            return conv if even else nn.Sequential(nn.ZeroPad2d((left, right, top, bottom)), conv)
        case layers.AvgPool():
            return nn.AvgPool2d(layer.size, layer.stride, layer.pad, layer.ceil, layer.count_pad)
        case layers.MaxPool():
            return nn.MaxPool2d(layer.size, layer.stride, layer.pad, ceil_mode=layer.ceil)
        case layers.GlobalAverage():
            return nn.AdaptiveAvgPool2d(1)
        case layers.BatchNorm():
            return BatchNorm(channels, layer.eps)
        case layers.Activation():
            return ACTIVATIONS[layer.kind]()
        case layers.Dropout():
            return nn.Dropout(layer.p)
        case layers.Flatten():
            return nn.Flatten()
    return Dense(op.x.shape.size, op.y.shape.channels)


def with_weights(network, weights):
    """The float64 module holding `weights`, and its tensors by name."""
    module, owners = build(network)
    module.double()
    tensors = {name: getattr(*owners[name]) for name in weights}
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(weights[name]))
    return module, tensors
