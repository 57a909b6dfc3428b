"""What a run of `convolve` or `pool` has been asked to do."""

from dataclasses import dataclass

from cnn_cli.filtering.chains import Chain
from cnn_cli.io.units import PixelRange


@dataclass(frozen=True)
class FilterSettings:
    chains: list[Chain]
    output: str | None = None
    format: str | None = None
    depth: int | None = None
    quality: int | None = None
    range: str | None = None
    gray: bool = False
    explain: bool = False
    preview: bool = False
    force: bool = False
    skip_existing: bool = False
    max_pixels: int | None = None
    sheet: bool = False
    relative_to: str | None = None
    pixel_range: PixelRange | None = None
    in_memory: bool = False
    """Whether the result is wanted as an array instead of a file."""

    @property
    def map_names(self) -> list[str]:
        return [name for chain in self.chains for name in chain.map_names]
