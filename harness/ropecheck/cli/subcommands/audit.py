"""`ropecheck audit`."""

from typing import Any

import click

from ropecheck.audit.driver import run_audit
from ropecheck.cli.flags import command
from ropecheck.cli.publish import publish
from ropecheck.options.audit import AUDIT


@command(AUDIT)
@click.argument("target", required=False)
def audit(target: str | None, **flags: Any) -> None:
    """Check every layer's rotation in a whole model, as an engine runs it.

    TARGET is a model directory, a Hugging Face id, a GGUF file or an ONNX model. It is judged
    against --model: give the original that it was converted from. The default is its own config.
    """
    publish(AUDIT, flags, lambda given: run_audit(target, given.engine, given.model, given))
