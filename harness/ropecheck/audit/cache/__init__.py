"""Auditing a key cache that was saved to a file, with no engine."""

from ropecheck.audit.cache.driver import audit_cache
from ropecheck.audit.cache.formats import is_saved_cache

__all__ = ["audit_cache", "is_saved_cache"]
