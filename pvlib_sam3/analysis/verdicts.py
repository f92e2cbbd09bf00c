"""The rules that turn intervals into verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pvlib_sam3.analysis.bootstrap import Estimate

SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE = (
    "supported",
    "contradicted",
    "inconclusive",
    "not testable",
)
MARGIN_IOU = 0.02  # a smaller gain counts as little or none


@dataclass(frozen=True)
class Part:
    """One thing that a claim says: an estimand lies above zero or, if `small`, below the margin."""

    estimand: str
    estimate: Estimate | None
    datasets: Sequence[str]
    needs: str  # what the design lacks when there is no estimate
    small: bool = False
    barred: str = ""  # why the estimate says nothing about the claim, though it is shown

    def judge(self, margin: float) -> tuple[str, str]:
        """The verdict, and the reason if the part is not testable."""
        if self.estimate is None or np.isnan(self.estimate.value):
            return NOT_TESTABLE, self.needs
        if self.barred:
            return NOT_TESTABLE, self.barred
        _, low, high, *_ = self.estimate.interval()
        if np.isnan(low):
            return NOT_TESTABLE, "too few blocks"
        if self.small:
            low, high = margin - high, margin - low
        low, high = round(low, 10), round(high, 10)  # float noise around an exact tie decides nothing
        return SUPPORTED if low > 0 else CONTRADICTED if high < 0 else INCONCLUSIVE, ""


def overall(verdicts: Sequence[str]) -> str:
    """A claim's verdict from those of its parts. The first is its headline, without which it is untested."""
    if verdicts[0] == NOT_TESTABLE:
        return NOT_TESTABLE
    return next((verdict for verdict in (CONTRADICTED, INCONCLUSIVE) if verdict in verdicts), SUPPORTED)
