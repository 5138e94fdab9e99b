"""One program for each language, which runs any of several emitted tests on a kernel of ours."""

import math
import shutil
import subprocess
from pathlib import Path

import ropecheck
from rope_ports.frequencies import mscale
from ropecheck.emit import emit_test

KERNELS = Path(__file__).with_name("kernels")
# Few heads keep the runs short. The last model has its own.
FEW_HEADS = {"overrides": ("num_attention_heads=4", "num_key_value_heads=2", "head_dim=128")}
MODELS = {
    "plain": ("qwen3-8b", FEW_HEADS),
    "linear": ("vicuna-7b-16k", FEW_HEADS),
    "dynamic": ("internvl3-2b", {}),
    "yarn": ("qwen3-8b-yarn", FEW_HEADS),
    "yarn in bfloat16": ("qwen3-8b-yarn", FEW_HEADS | {"dtype": "bfloat16"}),
    "yarn at the end of a head": ("deepseek-v2-lite", {}),
    "llama3": ("llama-3.2-1b", {"pairing": "interleaved"}),
    "longrope": ("phi-4-mini", {}),
    "proportional": ("gemma-4-31b", {"layer_type": "full_attention", "max_position": 5000}),
    "text of M-RoPE": ("qwen2.5-vl-7b", {"text_only": True}),
}
KINDS = ["plain", "linear", "dynamic", "yarn", "llama3", "longrope", "proportional"]
FAULTS = [None, "scaled base", "float16 tables", "NaN", "stray write"]
TESTS = range(len(MODELS))


def kernel_numbers(name, fault=None, theta=1.0, gain=1.0, other_pairing=False):
    """The command line of a kernel, in the order of kernel.c's first enum."""
    model, options = MODELS[name]
    chosen = {key: options[key] for key in options.keys() & {"overrides", "pairing", "layer_type"}}
    (spec,) = ropecheck.load_model(model, **chosen).specs
    scaling, a, b, lists = spec.scaling, 0, 0, ()
    kind = scaling.kind if scaling else "plain"
    if kind == "yarn":
        turns = scaling.original_max_position / math.tau
        a = math.floor(spec.pairs * math.log(turns / scaling.beta_fast, spec.theta))
        b = math.ceil(spec.pairs * math.log(turns / scaling.beta_slow, spec.theta))
    elif kind == "llama3":
        a, b = scaling.low_freq_factor, scaling.high_freq_factor
    elif kind == "proportional":
        a = scaling.turning_pairs(spec.rotary_dim)
    elif kind == "longrope":
        lists = scaling.short_factor + scaling.long_factor
    numbers = [
        *(list(MODELS).index(name), KINDS.index(kind)),
        *(spec.head_dim, spec.rotary_offset, spec.rotary_dim),
        int((spec.pairing == "interleaved") != other_pairing),
        *(spec.theta * theta, scaling.factor if scaling else 1, spec.original_length, a, b),
        *(float(mscale(spec)) * gain, FAULTS.index(fault), 8 if "dtype" in options else 24),
    ]
    return [str(number) for number in (*numbers, *lists)]


def emit_all(folder, lang, suffix, *, named=False):
    paths = [folder / f"test{index}.{suffix}" for index in TESTS]
    for path, (model, options) in zip(paths, MODELS.values(), strict=True):
        emit_test(model, lang, path, name=path.stem if named else None, **options)
    return paths


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_c(folder, *compiler):
    paths = emit_all(folder, "c", "c", named=True)
    includes = "".join(f'#include "{path.name}"\n' for path in paths)
    table = f"static __typeof__(test0) *TESTS[] = {{{', '.join(path.stem for path in paths)}}};"
    (folder / "tests.h").write_text(includes + table)
    run(*compiler, f"-I{folder}", KERNELS / "kernel.c", "-o", folder / "kernel", "-lm")
    return [folder / "kernel"]


def build_rust(folder):
    emit_all(folder, "rust", "rs")
    arms = "".join(f"{index} => test{index}::ropecheck_test(rope)," for index in TESTS)
    (folder / "tests.rs").write_text(
        "".join(f"mod test{index};" for index in TESTS)
        + "fn run(test: usize, rope: &mut impl FnMut(&mut [f32], usize, i64)) -> Result<(), String>"
        + f"{{ match test {{ {arms} _ => unreachable!() }} }}"
    )
    shutil.copy(KERNELS / "kernel.rs", folder)
    run("rustc", "--edition=2021", "-O", "-Ctarget-cpu=native", "kernel.rs", cwd=folder)
    return [folder / "kernel"]


def build_go(folder):
    shutil.copy(KERNELS / "kernel.go", folder)
    emit_all(folder, "go", "go", named=True)
    kind = "[]func(func([]float32, int, int64)) error"
    tests, servers = (", ".join(f"test{index}{end}" for index in TESTS) for end in ("", "Serve"))
    (folder / "tables.go").write_text(
        f"package main\n\nvar tests = {kind}{{{tests}}}\nvar servers = {kind}{{{servers}}}\n"
    )
    (folder / "go.mod").write_text("module kernel\n\ngo 1.18\n")
    run("go", "build", "-buildvcs=false", cwd=folder)
    return [folder / "kernel"]


def build_js(folder):
    emit_all(folder, "js", "mjs")
    return ["node", shutil.copy(KERNELS / "kernel.mjs", folder)]


BUILDS = {
    "c": lambda folder: build_c(folder, "gcc", "-O1"),
    "c with gcc's fast math": lambda folder: build_c(folder, "gcc", "-Ofast", "-march=native"),
    "c++ with clang's fast math": lambda folder: build_c(
        folder, "clang++", "-xc++", "-O2", "-ffast-math", "-march=native"
    ),
    "rust": build_rust,
    "go": build_go,
    "js": build_js,
}
