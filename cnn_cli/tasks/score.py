"""How many pictures a model gets right, and how sure that count is."""

import math
from typing import NamedTuple


class Score(NamedTuple):
    loss: float
    right: int
    total: int

    @property
    def accuracy(self) -> float:
        return self.right / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        z = 1.959964
        middle = (self.right + z * z / 2) / (self.total + z * z)
        reach = z * math.sqrt(self.right * (1 - self.accuracy) + z * z / 4) / (self.total + z * z)
        return max(middle - reach, 0), min(middle + reach, 1)

    @property
    def certainty(self) -> str:
        """The count and the interval, which go wherever the accuracy is shown."""
        low, high = self.interval
        return f"{self.right:,} of {self.total:,}; 95% interval {low:.1%}-{high:.1%}"

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} ({self.certainty})"
