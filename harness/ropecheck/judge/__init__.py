"""The one judge: pure functions from an observation to scores, a verdict and whose fault it is."""

from ropecheck.judge.judgement import Judgement, merged
from ropecheck.judge.rounding import GRANTED
from ropecheck.judge.verdict import holds, is_rounding, judge

__all__ = ["GRANTED", "Judgement", "holds", "is_rounding", "judge", "merged"]
