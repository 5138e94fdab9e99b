"""`ropecheck explain`."""

import click

from ropecheck.core.errors import InputError
from ropecheck.diagnose.findings import lookup
from ropecheck.render.finding_kinds import print_kind, print_kinds, reference_page
from ropecheck.render.text import console


@click.command()
@click.argument("finding_id", metavar="[FINDING_ID]", required=False)
@click.option("--markdown", is_flag=True, help="Print every finding as a reference page.")
def explain(finding_id: str | None, markdown: bool) -> None:
    """Say what a finding means, what usually causes it, and how to fix it.

    FINDING_ID is the word in square brackets after a finding, such as theta-default. Without it,
    all the ids are listed.
    """
    if markdown and finding_id is not None:
        raise InputError("--markdown prints every finding, so it takes no FINDING_ID")
    if markdown:
        click.echo(reference_page().encode(), nl=False)
    elif finding_id is None:
        print_kinds(console())
    else:
        print_kind(console(), lookup(finding_id))
