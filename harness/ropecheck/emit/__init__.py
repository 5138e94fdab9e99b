"""`ropecheck emit`: a test of one model's rotation, as a source file with no dependencies."""

from ropecheck.emit.source_file import emit_test

__all__ = ["emit_test"]
