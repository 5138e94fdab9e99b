"""`ropecheck audit`."""

from typing import Any

import click

from ropecheck.audit.driver import run_audit
from ropecheck.cli.flags import command
from ropecheck.cli.publish import publish
from ropecheck.options.audit import AUDIT
from ropecheck.options.settings import Settings
from ropecheck.render.progress import progress_bar
from ropecheck.results import Run


@command(AUDIT)
@click.argument("target", required=False)
def audit(target: str | None, **flags: Any) -> None:
    """Check every layer's rotation in a whole model, as an engine runs it.

    TARGET is a model directory, a Hugging Face id, a GGUF file or an ONNX model. It is judged
    against --model, the original that it was converted from. For a checkpoint, the default is its
    own config.json.

    TARGET may also be a saved key cache: a slot file or prompt cache of llama.cpp, or the keys that
    any engine has dumped. With --canary, it is the URL of a server or a file of logits.
    """

    def check(settings: Settings) -> Run:
        with progress_bar("prompts" if settings.canary else "tokens") as progress:
            return run_audit(target, settings.engine, settings.model, settings, progress)

    publish(AUDIT, flags, check)
