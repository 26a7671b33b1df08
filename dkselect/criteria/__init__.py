"""Choosing K: pure functions of what the passes gathered."""

from dkselect.criteria.curve import PHAM_THRESHOLD
from dkselect.criteria.evidence import Evidence, Verdict
from dkselect.criteria.verdict import judge

__all__ = ["PHAM_THRESHOLD", "Evidence", "Verdict", "judge"]
