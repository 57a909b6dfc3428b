"""The blocks that set each family of classifiers apart, small, and written as their makers do."""

import torch
from torch import nn
from torch.nn import functional

SHAPE, CLASSES, WIDTH = (3, 12, 16), 5, 8


class Block(nn.Module):
    """`function` of the input and of some layers or parameters."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.count = function, len(parts)
        for index, part in enumerate(parts):
            setattr(self, f"part{index}", part)

    def forward(self, x):
        return self.function(x, *(getattr(self, f"part{index}") for index in range(self.count)))


def conv(inputs, filters, size=1, activation=nn.ReLU, **options):
    options = {"padding": "same", "bias": False} | options
    layers = nn.Conv2d(inputs, filters, size, **options), nn.BatchNorm2d(filters), activation()
    return nn.Sequential(*layers)


def residual(*layers):
    return Block(lambda x, body: x + body(x), nn.Sequential(*layers))


def side_by_side(*branches):
    return Block(lambda x, *each: torch.cat([branch(x) for branch in each], 1), *branches)


def excitation(width, inner, gate):
    layers = nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, 3, 1), inner(), nn.Conv2d(3, width, 1)
    return Block(lambda x, body: body(x) * x, nn.Sequential(*layers, gate()))


def classifier(*layers, width=WIDTH):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, CLASSES)
    return nn.Sequential(conv(3, WIDTH, 3, stride=2, padding=1), *layers, *head)


def inverted(activation, *gate):
    wide = conv(WIDTH, 12, 1, activation), conv(12, 12, 3, activation, groups=12)
    return classifier(residual(*wide, *gate, conv(12, WIDTH, 1, nn.Identity)))


def squeezenet():
    fire = conv(3, 4), side_by_side(conv(4, 3), conv(4, 5, 3)), nn.MaxPool2d(3, 2, ceil_mode=True)
    return nn.Sequential(*fire, conv(8, CLASSES), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def densenet():
    def grown(width):
        return side_by_side(nn.Identity(), nn.Sequential(nn.BatchNorm2d(width), conv(width, 2, 3)))

    return classifier(grown(8), grown(10), conv(12, WIDTH), nn.AvgPool2d(2))


def googlenet():
    def renormalised(x):
        return torch.cat([x[:, c].unsqueeze(1) * (0.4 + c / 9) - c / 7 for c in range(3)], 1)

    pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1, ceil_mode=True), conv(WIDTH, 2))
    block = side_by_side(conv(WIDTH, 3), conv(WIDTH, 3, 3), pooled)
    return nn.Sequential(Block(renormalised), classifier(block))


def inception():
    crossed = nn.Sequential(conv(WIDTH, 4), side_by_side(conv(4, 3, (1, 7)), conv(4, 3, (7, 1))))
    return classifier(side_by_side(crossed, nn.Sequential(nn.AvgPool2d(3, 1, 1), conv(WIDTH, 2))))


def shufflenet():
    def unit(x, branch):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat([kept, branch(changed)], 1)
        count, _, height, width = x.size()
        return x.view(count, 2, -1, height, width).transpose(1, 2).reshape(x.shape)

    return classifier(Block(unit, conv(4, 4, 3, groups=4)), Block(unit, conv(4, 4)))


def regnet():
    body = conv(WIDTH, WIDTH, 3, groups=2), excitation(WIDTH, nn.ReLU, nn.Sigmoid)
    return classifier(residual(*body), nn.ReLU())


def mlp():
    return nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, 11), nn.GELU(), nn.Linear(11, WIDTH)


def table(*shape):
    return nn.Parameter(torch.randn(shape))


def convnext():
    def per_pixel(x, layers, gain):
        return gain * layers(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    mixing = nn.Conv2d(WIDTH, WIDTH, 7, padding=3, groups=WIDTH)
    return classifier(residual(mixing, Block(per_pixel, nn.Sequential(*mlp()), table(WIDTH, 1, 1))))


def transformer(attention, pool):
    def tokens(x, first, positions):
        patches = x.flatten(2).transpose(1, 2)
        return torch.cat([first.expand(x.shape[0], -1, -1), patches], 1) + positions

    return nn.Sequential(
        nn.Conv2d(3, WIDTH, 4, 4),
        Block(tokens, table(1, 1, WIDTH), table(1, 13, WIDTH)),
        residual(nn.LayerNorm(WIDTH), attention),
        residual(*mlp()),
        Block(pool),
        nn.Linear(WIDTH, CLASSES),
    )


def torchvision_vit():
    heads = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    attention = Block(lambda x, heads: heads(x, x, x, need_weights=False)[0], heads)
    return transformer(attention, lambda x: x[:, 0])


def timm_vit():
    def attend(x, joint, out):
        query, key, value = joint(x).reshape(-1, 13, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return out(mixed.transpose(1, 2).reshape(x.shape))

    attention = Block(attend, nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH))
    return transformer(attention, lambda x: x[:, 1:].mean(1))


def textbook_vit():
    def attend(x, *projections):
        query, key, value = (it(x).view(-1, 13, 4, 2).transpose(1, 2) for it in projections)
        shares = (query @ key.transpose(-1, -2) / 3).softmax(-1)
        return (shares @ value).transpose(1, 2).flatten(2)

    projections = (nn.Linear(WIDTH, WIDTH, bias) for bias in (True, False, True))
    return transformer(Block(attend, *projections), lambda x: x.mean(1))


def fastai():
    pools = side_by_side(nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d(1))
    head = nn.BatchNorm1d(2 * WIDTH), nn.Dropout(), nn.Linear(2 * WIDTH, CLASSES, bias=False)
    return nn.Sequential(conv(3, WIDTH, 3), pools, Block(lambda x: x.view(x.size(0), -1)), *head)


def decoder():
    return classifier(
        nn.ConvTranspose2d(WIDTH, 4, 3, 2, 1, (1, 0)),
        nn.LeakyReLU(0.2),
        nn.Upsample(scale_factor=2),
        conv(4, WIDTH, 3),
        nn.Upsample(scale_factor=3, mode="bilinear"),
        nn.Tanh(),
    )


FAMILIES = {
    "mobilenet_v2": lambda: inverted(nn.ReLU6),
    "mobilenet_v3": lambda: inverted(nn.Hardswish, excitation(12, nn.ReLU, nn.Hardsigmoid)),
    "efficientnet": lambda: inverted(nn.SiLU, excitation(12, nn.SiLU, nn.Sigmoid)),
    **{
        build.__name__: build
        for build in (squeezenet, densenet, googlenet, inception, shufflenet, regnet, convnext)
    },
    **{it.__name__: it for it in (torchvision_vit, timm_vit, textbook_vit, fastai, decoder)},
}


def built(name):
    """With no layer left at its first zeros and ones."""
    torch.manual_seed(0)
    network = FAMILIES[name]().eval()
    for key, values in network.state_dict().items():
        if values.is_floating_point():
            values += torch.rand_like(values) - 0.5 * ("running_var" not in key)
    return network
