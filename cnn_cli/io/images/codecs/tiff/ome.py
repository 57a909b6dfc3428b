"""OME-TIFF's description of a microscope's stack, brought up to date for the filtered pages.

Only the calibration, the axes and the channels are kept: the rest can name people and places.
"""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Pair
from cnn_cli.io.images.rows import Pixels

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_CALIBRATION = ("DimensionOrder", "PhysicalSize", "TimeIncrement", "SizeZ", "SizeT")
_OF_CHANNEL = ("Name", "Color", "Fluor", "EmissionWavelength", "ExcitationWavelength")
_TYPES = {"float32": "float", "float64": "double"}


def describe(original: str, frames: Sequence[Pixels], stride: Pair) -> str:
    try:
        return _describe(fromstring(original).findall("{*}Image/{*}Pixels"), frames, stride)
    except (ParseError, ValueError) as error:
        raise CnnError(f"its OME description is damaged ({error})", "Write PNG.") from error


def _describe(stacks: list[Element], frames: Sequence[Pixels], stride: Pair) -> str:
    if sum(map(_planes, stacks)) != len(frames):
        # The other planes are in other files, so only the size of a pixel still holds.
        kept = _attributes(stacks[0], ("PhysicalSize",)) if stacks else {}
        stacks = [Element("Pixels", kept, DimensionOrder="XYZCT", SizeZ=str(len(frames)))]
    root, first = Element("OME", xmlns=_SCHEMA), 0
    for index, stack in enumerate(stacks):
        height, width, samples = frames[first].shape
        pixels = SubElement(SubElement(root, "Image", ID=f"Image:{index}"), "Pixels")
        channels, dtype = _channels(stack), frames[first].dtype.name
        pixels.attrib = {"SizeT": "1"} | _attributes(stack, _CALIBRATION)
        pixels.attrib |= {"ID": f"Pixels:{index}", "Type": _TYPES.get(dtype, dtype)}
        for axis, size in zip("XYC", (width, height, samples * len(channels)), strict=True):
            pixels.set(f"Size{axis}", str(size))
        for name, step in zip(("PhysicalSizeY", "PhysicalSizeX"), stride, strict=True):
            if name in pixels.attrib:
                pixels.set(name, repr(float(pixels.attrib[name]) * step))
        for number, channel in enumerate(channels):
            own = {"ID": f"Channel:{index}:{number}", "SamplesPerPixel": str(samples)}
            SubElement(pixels, "Channel", _attributes(channel, _OF_CHANNEL) | own)
        in_order = Element("TiffData", IFD=str(first), PlaneCount=str(_planes(stack)))
        for place in stack.findall("{*}TiffData") or [in_order]:
            SubElement(pixels, "TiffData", place.attrib)
        first += _planes(stack)
    # A TIFF tag is ASCII, so a micro sign becomes a character reference.
    return '<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "us-ascii").decode()


def _attributes(element: Element, prefixes: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in element.items() if name.startswith(prefixes)}


def _channels(stack: Element) -> list[Element]:
    """An element for each channel that has a page of its own."""
    count = _channel_count(stack)
    return (stack.findall("{*}Channel") + [Element("Channel")] * count)[:count]


def _channel_count(stack: Element) -> int:
    first = stack.find("{*}Channel")
    samples = 1 if first is None else int(first.get("SamplesPerPixel", 1))
    return max(int(stack.get("SizeC", 1)) // max(samples, 1), 1)


def _planes(stack: Element) -> int:
    return max(int(stack.get("SizeZ", 1)) * int(stack.get("SizeT", 1)), 1) * _channel_count(stack)
