"""What a job or a run can tell without training."""

from mpigc.analysis.findings import Findings
from mpigc.analysis.subjects import analyze

__all__ = ["Findings", "analyze"]
