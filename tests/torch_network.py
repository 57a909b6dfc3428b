"""The same graph in PyTorch: the independent reference for tests, and the peer for benchmarks."""

import torch
from torch import nn
from torch.nn import functional

PLAIN = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "flatten": nn.Flatten,
    "gap": lambda: nn.AdaptiveAvgPool2d(1),
}
JOINS = {"add": torch.add, "multiply": torch.mul, "concat": lambda *parts: torch.cat(parts, 1)}


class Join(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, first, *others):
        """A vector and a map of one pixel may meet."""
        alike = [it.flatten(1) if first.ndim == 2 else as_map(it) for it in others]
        return self.function(first, *alike)


def as_map(x):
    return x if x.ndim == 4 else x[..., None, None]


class Dense(nn.Linear):
    def forward(self, x):
        return functional.linear(x.flatten(1), self.weight, self.bias)


class BatchNorm(nn.BatchNorm2d):
    def _check_input_dim(self, x):
        """Vectors are normalised too."""


class PaddedConv(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, self.margins))


class TorchNetwork(nn.ModuleDict):
    """Its parameters have the names of cnn's."""

    def __init__(self, network):
        super().__init__({node.name: module_of(node) for node in network.nodes})
        places = {it: place for place, it in enumerate(network.readers)}
        self.sources = [[places[x] for x in node.inputs] for node in network.nodes]

    def forward(self, x):
        values = [x]
        for module, sources in zip(self.values(), self.sources, strict=True):
            values.append(module(*[values[place] for place in sources]))
        return values[-1]


def module_of(node):
    op, channels = node.op, node.input.shape.channels
    match op.kind:
        case "conv":
            top, bottom, left, right = node.window.padding
            even = (top, left) == (bottom, right)
            settings = op.stride, (top, left) if even else 0, op.dilation, op.groups, op.bias
            conv = (nn.Conv2d if even else PaddedConv)(channels, op.filters, op.size, *settings)
            conv.margins = left, right, top, bottom
            return conv
        case "avgpool":
            return nn.AvgPool2d(op.size, op.stride, op.pad, op.ceil, op.count_pad)
        case "maxpool":
            return nn.MaxPool2d(op.size, op.stride, op.pad, ceil_mode=op.ceil)
        case "bn":
            return BatchNorm(channels, op.eps)
        case "dropout":
            return nn.Dropout(op.p)
        case "dense":
            return Dense(node.input.shape.size, op.units)
    return Join(JOINS[op.kind]) if op.kind in JOINS else PLAIN[op.kind]()


def with_weights(network, weights):
    """The float64 module holding `weights`, and its tensors by name."""
    module = TorchNetwork(network).double()
    everything = module.state_dict(keep_vars=True)
    tensors = {name: everything[name] for name, *_ in network.parameters}
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(weights[name]))
    return module, tensors
