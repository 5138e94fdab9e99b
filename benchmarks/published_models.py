"""How many published configs are read with no flag, and whether each GGUF agrees with its config.

    python benchmarks/published_models.py DIRECTORY

DIRECTORY holds configs/NAME.json, and gguf/NAME.gguf as llama.cpp's converter writes it for that
config. The exit status is 1 if fewer than 95% of the configs are read or known not to rotate.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from ropecheck import InputError
from ropecheck.models import DoesNotRotate, load_model
from ropecheck.models.diff import ModelDiff, diff_models

TARGET = 0.95


def read(path: Path) -> str:
    try:
        load_model(path)
    except DoesNotRotate:
        return "do not rotate"
    except InputError as error:
        print(f"  refused {str(error).removeprefix(f'{path.parent}/')}")
        return "refused"
    return "read"


def compare(config: Path, gguf: Path) -> str:
    if not config.exists():
        return f"have no config: {read(gguf)}"
    try:
        diff = diff_models(config, gguf)
    except InputError as error:
        print(f"  refused {str(error).removeprefix(f'{gguf.parent}/')}")
        return "refused"
    if diff.outcome != "PASS":
        print(f"  {diff.outcome} {gguf.name}: {'; '.join([*differences(diff), *diff.unchecked])}")
    return diff.outcome


def differences(diff: ModelDiff) -> list[str]:
    texts = (
        f"{each.field} {each.first.value} -> {each.second.value}"
        for layer in diff.layers
        for each in layer.differences
    )
    return list(dict.fromkeys(texts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    configs = sorted(directory.glob("configs/*.json"))
    if not configs:
        parser.error(f"{directory} has no configs/*.json")
    counts = Counter(map(read, configs))
    share = 1 - counts["refused"] / len(configs)
    print(f"{len(configs)} configs: {dict(counts)}; {share:.1%} need no flag\n")
    files = sorted(directory.glob("gguf/*.gguf"))
    outcomes = Counter(compare(directory / "configs" / f"{file.stem}.json", file) for file in files)
    print(f"{len(files)} GGUF files: {dict(outcomes)}")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
