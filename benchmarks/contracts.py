"""What correct and faulty ports score under each contract.

    python benchmarks/contracts.py

It needs torch, and a C compiler.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rope_ports import faulty, production, variants
from ropecheck import RopeSpec, check, write_case
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.core.profile import Profile
from ropecheck.reference import BEST_ISA
from ropecheck.reference.building import build_library
from ropecheck.render.summary import figure

Port = str | Callable[..., Any]
CASE = Recipe(
    name="long",
    spec=RopeSpec(head_dim=128, rotary_dim=128, theta=5e5),
    positions=(Span(stop=131072, random=2048),),
    q_heads=7,
)


def ports(folder: Path) -> dict[str, Port]:
    def built(name: str, flags: str, math: str = "rounded") -> str:
        return str(build_library(folder / f"{name}.so", "cc", flags, Profile(math=math)))

    return {
        "the shipped numpy port": "numpy",
        "the reference at -O3": built("o3", "-O3 -ffp-contract=off"),
        "the reference with FMA": built(
            "fma", "-O2 -ffp-contract=fast" + " -mfma" * (BEST_ISA > 0)
        ),
        "C with powf, cosf and sinf": built("libm", "-O2 -ffp-contract=off", "libm"),
        "torch, float32": variants.torch_float32,
        "numpy, float32": variants.plain_float32,
        "pow(theta, −e)": variants.neg_pow,
        "exp(−e · ln theta)": variants.exp_log,
        "repeated multiplication": variants.iterated,
        "float64": variants.float64,
        "a GPU's fast sine, emulated": production.flashinfer,
        "**fault:** theta off by 0.01%": faulty.build(theta_off={"by": 1e-4}),
        "**fault:** theta off by 0.001%": faulty.build(theta_off={"by": 1e-5}),
        "**fault:** float16 tables": faulty.build(tables_narrow={}),
        "**fault:** float16 frequencies": faulty.build(frequencies_narrow={}),
        "**fault:** position off by one": faulty.build(off_by_one={}),
    }


def row(port: Port, case: Path) -> list[str]:
    contracts = ("ulp:4", "pair-ulp:4", "budget")
    scores = [check(port, case, contract=each, diagnose=False).cases[0].score for each in contracts]
    run = check(port, diagnose=False)
    verdicts = {each.verdict for each in run.cases}
    verdict = next(each for each in ("fault", "rounding", "match") if each in verdicts)
    holds = "`ulp:4`" if run.passed else "none"
    if run.advice is not None:
        advised = check(port, contract=str(run.advice.contract), reference=run.advice.reference)
        assert advised.passed, f"the advice {run.advice.flags} does not hold"
        holds = f"`{run.advice.flags.removeprefix('--contract ')}`"
    return [*map(figure, scores), verdict, holds]


def main() -> None:
    print("| port | ULP | pair ULP | budget | verdict | tightest `--contract` that holds |")
    print("|---|---:|---:|---:|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder, "long.safetensors")
        write_case(CASE.build(), case)
        for name, port in ports(Path(folder)).items():
            print(f"| {' | '.join([name, *row(port, case)])} |", flush=True)


if __name__ == "__main__":
    main()
