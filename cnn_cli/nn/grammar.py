"""The --arch grammar: text to layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn, TypeVar

from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.graph.ops.settings import check_setting
from cnn_cli.nn.layers import LAYERS, Block, Layer, Layers

MAX_CHARACTERS = 100_000
MAX_NESTING = 16
MAX_LAYERS = 20_000
"""With every `repeat` written out."""
LAYER_NAMES = (*LAYERS, "repeat")

# What a layer or an argument from a textbook, PyTorch or Keras is here.
_OTHER_NAMES = {
    "dense": "fc linear",
    "bn": "batchnorm batchnorm2d batchnormalization",
    "maxpool": "pool maxpool2d maxpooling2d",
    "avgpool": "avgpool2d averagepooling2d",
    "gap": "adaptiveavgpool2d globalaveragepooling2d",
    "ln": "layernorm layernormalization",
    "convt": "convtranspose2d conv2dtranspose deconv",
    "gmp": "adaptivemaxpool2d globalmaxpooling2d",
    "size": "f kernel kernel_size pool_size",
    "filters": "out_channels",
    "units": "out_features",
    "stride": "s",
    "pad": "p",
}
_ADVICE = {
    "conv2d": "Write conv(filters, size); the input's channels are worked out.",
    "softmax": "Leave it out: it changes no size, and cnn applies it to the last layer.",
    "activation": "Write it as a layer of its own: conv(8,3), relu.",
}

# Arrows and semicolons split layers in lecture notes. Python's habits put quotes around "same".
_PLAIN = str.maketrans("\u00d7\u2192;'\"\u2018\u2019\u201c\u201d", "x,,      ")
_TOKEN = re.compile(r"#[^\r\n]*|[\w.+-]+|\S")
_END = ""
_Item = TypeVar("_Item")


def parse(text: str) -> Layers:
    """The layers that `text` lists."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"the architecture is longer than {MAX_CHARACTERS:,} characters")
    layers = _Parser(text.removeprefix("\ufeff")).chain(_END, depth=0)
    if not layers:
        raise UsageError("the architecture has no layers", "Try 'conv(8,3), relu, gap, dense'.")
    return layers


def advice(word: str, choices: Sequence[str]) -> str:
    """What to write for a word that is not among `choices`."""
    known = (name for name in choices if word in _OTHER_NAMES.get(name, "").split())
    return _ADVICE.get(word) or suggest(next(known, word), choices)


def _literal(word: str) -> object:
    if re.fullmatch(r"\d{1,12}(x\d{1,12})+", word):
        return tuple(map(int, word.split("x")))
    if re.fullmatch(r"[+-]?\d{1,12}", word):
        return int(word)
    try:
        return float(word)
    except ValueError:
        return {"true": True, "false": False}.get(word, word)


class _Parser:
    def __init__(self, text: str) -> None:
        self.lines = text.splitlines()
        self.tokens = [
            (token, number)
            for number, line in enumerate(self.lines, 1)
            for token in _TOKEN.findall(line.lower().replace("->", ",").translate(_PLAIN))
            if token[0] != "#"
        ]
        self.position = self.layer_count = 0

    def peek(self, ahead: int = 0) -> str:
        index = self.position + ahead
        return self.tokens[index][0] if index < len(self.tokens) else _END

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def fail(self, message: str, hint: str = "") -> NoReturn:
        """Raise an error about the token just read."""
        line = self.tokens[min(self.position, len(self.tokens)) - 1][1]
        raise UsageError(f"line {line}: {message}" if len(self.lines) > 1 else message, hint)

    def unexpected(self, wanted: str) -> NoReturn:
        found = f"'{self.peek()[:40]}'" if self.peek() else "the end"
        before = "".join(token for token, _ in self.tokens[: self.position][-6:])[-40:]
        place = f"after '{before}'" if before else "at the start"
        self.position += 1
        self.fail(f"expected {wanted} {place} in the architecture, found {found}")

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(f"'{token}'")

    def word(self, wanted: str) -> str:
        token = self.peek()
        if not re.match(r"[\w.+-]", token):
            self.unexpected(wanted)
        self.position += 1
        return token[:40] + "..." * (len(token) > 40)

    def listed(self, item: Callable[[], _Item], closer: str) -> list[_Item]:
        """Items split by commas, up to and including `closer`."""
        items = []
        while not self.accept(closer):
            items.append(item())
            if not self.accept(",") and self.peek() != closer:
                self.unexpected(f"',' or '{closer}'")
        return items

    def chain(self, closer: str, depth: int) -> Layers:
        """Layers up to `closer` or a keyword; commas between them are optional."""
        layers: list[Layer] = []
        while self.peek() not in (closer, _END) and not (closer == ")" and self.peek(1) == "="):
            layers += self.repeat(depth + 1) if self.accept("repeat") else [self.layer(depth)]
            self.accept(",")
        return tuple(layers)

    def layer(self, depth: int) -> Layer:
        kind = self.word("a layer")
        if kind not in LAYERS:
            self.fail(f"unknown layer '{kind}'", advice(kind, LAYER_NAMES))
        make: Any = LAYERS[kind]
        self.layer_count += 1
        if issubclass(make, Block):
            return self.block(make, depth + 1)
        arguments = self.listed(self.argument, ")") if self.accept("(") else []
        values = self.bind(kind, [field.name for field in fields(make)], arguments)
        required = [field.name for field in fields(make) if field.default is MISSING]
        if missing := [name for name in required if name not in values]:
            self.fail(
                f"{kind} needs its {' and '.join(missing)}", f"Write {kind}({', '.join(required)})."
            )
        return make(**values)

    def block(self, make: Any, depth: int) -> Block:
        """Its first field is layers, or several `[layers]`; any other is `name=[layers]`."""
        if depth > MAX_NESTING:
            self.fail(f"{make.kind} is nested more than {MAX_NESTING} deep")
        first, *others = fields(make)
        self.expect("(")
        body: tuple[Any, ...] = self.chain(")", depth) if first.type is Layers else ()
        while first.type is not Layers and self.peek() != ")":
            body += (self.bracketed(depth),)
        if not body:
            self.fail(f"{make.kind} needs at least one layer", f"Write {make.example}.")
        named, names = dict[str, Layers](), [field.name for field in others]
        while self.peek(1) == "=" and len(named) < max(len(names), 1):
            if (name := self.word("an argument")) not in names:
                hint = suggest(name, names) if names else ""
                self.fail(f"{make.kind} has no argument '{name}'", hint)
            self.expect("=")
            named[name] = self.bracketed(depth)
        self.expect(")")
        return make(body, **named)

    def repeat(self, depth: int) -> Layers:
        if depth > MAX_NESTING:
            self.fail(f"repeat is nested more than {MAX_NESTING} deep")
        self.expect("(")
        times: Any = self.bind("repeat", ["n"], [self.argument()])["n"]
        self.accept(",")
        before, body = self.layer_count, self.chain(")", depth)
        if not body:
            self.fail("repeat needs at least one layer", "Write repeat(3, conv(8,3,pad=1), relu).")
        self.expect(")")
        self.layer_count += (times - 1) * (self.layer_count - before)
        if self.layer_count > MAX_LAYERS:
            self.fail(f"repeat makes more than {MAX_LAYERS:,} layers")
        return body * times

    def bracketed(self, depth: int) -> Layers:
        self.expect("[")
        layers = self.chain("]", depth)
        self.expect("]")
        self.accept(",")
        return layers

    def argument(self) -> tuple[str | None, object]:
        name = None
        if self.peek(1) == "=":
            name = self.word("an argument")
            self.expect("=")
        for opener, closer in ("()", "[]"):
            if self.accept(opener):
                return name, tuple(self.listed(lambda: _literal(self.word("a number")), closer))
        return name, _literal(self.word("a value"))

    def bind(
        self, kind: str, names: list[str], arguments: list[tuple[str | None, object]]
    ) -> dict[str, object]:
        """Check `arguments`, and give each its name as a Python call would."""
        if arguments and not names:
            self.fail(f"{kind} takes no arguments")
        values: dict[str, object] = {}
        for index, (name, value) in enumerate(arguments):
            if name is None:
                if index >= len(names):
                    self.fail(f"{kind} has too many arguments", f"It takes {', '.join(names)}.")
                if index and arguments[index - 1][0]:
                    self.fail(
                        f"{kind} has a value without a name after {arguments[index - 1][0]}=",
                        "Name it, or put a pair in brackets, as in stride=(2,1).",
                    )
                name = names[index]
            if name not in names:
                self.fail(f"{kind} has no argument '{name}'", advice(name, names))
            if name in values:
                self.fail(f"{kind} is given {name} twice")
            try:
                check_setting(kind, name, value)
            except CnnError as error:
                self.fail(error.message, error.hint)
            values[name] = value
        return values
