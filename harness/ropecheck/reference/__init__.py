"""The compiled C reference: the batched entry here, the named interfaces in `interfaces`."""

from ropecheck.reference.batched import BEST_ISA, ISA_NAMES, Plan, rotate

__all__ = ["BEST_ISA", "ISA_NAMES", "Plan", "rotate"]
