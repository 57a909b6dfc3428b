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
    "relu6": nn.ReLU6,
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "gmp": lambda: nn.AdaptiveMaxPool2d(1),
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


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class LayerNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Scale(nn.Module):
    def __init__(self, channels, init):
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), float(init)))

    def forward(self, x):
        return x * (self.weight if x.ndim == 2 else self.weight[:, None, None])


class Tokens(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.class_token = nn.Parameter(0.02 * torch.randn(1, shape.channels))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + shape.pixels, shape.channels))

    def forward(self, x):
        row = torch.cat([self.class_token.expand(len(x), 1, -1), x.flatten(2).mT], 1)
        return (row + self.positions).mT[:, :, None]


class Attention(nn.Module):
    def __init__(self, channels, heads):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Conv2d(channels, 3 * channels, 1), nn.Conv2d(channels, channels, 1)

    def forward(self, x):
        row, qkv, out = x.flatten(2).permute(2, 0, 1), self.qkv, self.out
        projections = qkv.weight.flatten(1), qkv.bias, None, None, False, 0.0, out.weight.flatten(1)
        mixed, _ = functional.multi_head_attention_forward(
            row, row, row, x.shape[1], self.heads, *projections, out.bias, need_weights=False
        )
        return mixed.permute(1, 2, 0).reshape(x.shape)


def pool_tokens(x, mode):
    first, mean = x[:, :, 0, 0], x[:, :, 0, 1:].mean(2)
    return {"class": first, "mean": mean, "both": torch.cat([first, mean], 1)}[mode]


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
        case "convt":
            return nn.ConvTranspose2d(
                channels, op.filters, op.size, op.stride, op.pad, op.output_pad
            )
        case "leakyrelu":
            return nn.LeakyReLU(op.slope)
        case "ln":
            return LayerNorm(channels, op.eps)
        case "scale":
            return Scale(channels, op.init)
        case "upsample":
            return nn.Upsample(scale_factor=op.factor, mode=op.mode)
        case "select":
            return Call(lambda x: x[:, list(op.channels)])
        case "tokens":
            return Tokens(node.input.shape)
        case "attention":
            return Attention(channels, op.heads)
        case "token_pool":
            return Call(lambda x: pool_tokens(x, op.mode))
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
