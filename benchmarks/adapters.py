"""How each adapter fares on each preset under each contract: the table in docs/adapters.md.

    python benchmarks/adapters.py [--adapter NAME]... [--model MODEL]...

It needs all that the adapters need. It exits 1 if a port does not hold the contract that it was
advised to use.
"""

import math
import os
import sys
from importlib.metadata import version

import click

from ropecheck import Run, Settings, run_checks
from ropecheck.models import preset_names
from ropecheck.run.environment import environment

ADAPTERS = ("transformers", "onnxruntime", "ggml")
CONTRACTS = ("ulp:4", "pair-ulp:4", "budget")
# These get a second row, with what a user of that engine would pass to --set.
DECLARED = {
    ("transformers", "deepseek-v3"): "output_pairing=half",
    ("ggml", "gpt-oss-20b"): "truncate=true",
}


def standing(run: Run) -> str:
    """The largest score of any case, in bold if the contract holds."""
    scores = [case.score for case in run.cases if case.status != "skip"]
    if not scores:
        return "unsupported"
    worst = max(float("inf") if score is None else score for score in scores)
    if worst < 100:
        # Rounded up, so that a score just past a limit does not read as the limit.
        figure = f"{math.ceil(worst * 100) / 100:g}"
    else:
        figure = f"{worst:,.0f}" if worst < 1e6 else f"{worst:.2g}".replace("e+0", "e")
    return f"**{figure}**" if run.passed else figure


def row(adapter: str, model: str, *overrides: str) -> tuple[list[str], bool]:
    """The cells, and whether the advice in them proved right."""
    # In this process, so that each engine is imported once.
    settings = Settings(
        port=adapter, model=model, overrides=overrides, in_process=True, diagnose=False
    )
    runs = [run_checks(settings.replace(contract=contract)) for contract in CONTRACTS]
    verdicts = {case.verdict for case in runs[0].cases}
    verdict = next((each for each in ("fault", "rounding", "match") if each in verdicts), "–")
    holds, right = "the default" if runs[0].passed else "none", True
    if advice := runs[0].advice:
        holds = f"`{advice.flags.removeprefix('--contract ')}`"
        advised = settings.replace(contract=str(advice.contract), reference=advice.reference)
        right = run_checks(advised).passed
    name = " ".join([model, *(f"`--set {override}`" for override in overrides)])
    return [adapter, name, *map(standing, runs), verdict, holds + " (broken)" * (not right)], right


def engine_version(adapter: str) -> str:
    if adapter == "ggml":
        from rope_ports.adapters import ggml

        return f"ggml {ggml.version()}"
    packages = [adapter, "torch"] if adapter == "transformers" else [adapter]
    return " on ".join(f"{package} {version(package)}" for package in packages)


@click.command(help=__doc__)
@click.option("--adapter", "adapters", type=click.Choice(ADAPTERS), multiple=True, default=ADAPTERS)
@click.option("--model", "models", multiple=True, default=preset_names())
def main(adapters: tuple[str, ...], models: tuple[str, ...]) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    contracts = " | ".join(f"`{contract}`" for contract in CONTRACTS)
    print(f"| adapter | preset | {contracts} | verdict | tightest `--contract` that holds |")
    print("|---|---|---:|---:|---:|---|---|")
    all_right = True
    for adapter in adapters:
        for model in models:
            declared = DECLARED.get((adapter, model))
            for overrides in [(), (declared,)] if declared else [()]:
                cells, right = row(adapter, model, *overrides)
                print(f"| {' | '.join(cells)} |", flush=True)
                all_right &= right
    machine = environment("", "")
    print(f"\n{', '.join(map(engine_version, adapters))}; {machine.cpu}, {machine.libc}.")
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
