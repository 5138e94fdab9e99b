"""What a port is sent in a model's sequences of calls, and how each becomes a result."""

import subprocess
import sys

import conditional_ports
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rope_ports
import ropecheck
from rope_ports.variants import neg_pow
from ropecheck.cases.case import digest
from ropecheck.cases.selection import select_cases
from ropecheck.cases.steps import format_steps, parse_steps
from ropecheck.options.settings import Settings

pytestmark = pytest.mark.usefixtures("with_sequences")


def sequences(**settings):
    sources = select_cases(Settings(**settings), sequences=True).sources
    return {source.name: source.sequence for source in sources if source.sequence}


def recording(seen, **traits):
    @ropecheck.port(**traits)
    def port(q, k, positions, spec):
        seen.append((q.shape, k.shape, positions.copy(), spec))
        return rope_ports.port(q, k, positions, spec)

    return port


def test_a_model_gets_what_a_server_sends():
    found = sequences(model="llama-3.1-8b")
    steps = [step for sequence in found.values() for step in sequence.steps]
    own = {step.tokens for step in steps if step.heads is None}
    assert own >= {tile + more for tile in (16, 64, 128, 256) for more in (-1, 0, 1)} | {3072}
    assert {step.tokens for step in steps} >= {1023, 2048, 4095, 4096, 4097}
    assert {step.heads for step in steps} >= {(16, 4), (8, 2), (4, 1), (2, 1)}
    assert {step.layer for step in steps} == {None, *range(32)}
    assert "5 steps=520" in format_steps(found["serving-decode-low"].steps)
    assert format_steps(found["serving-decode-high"].steps).endswith("steps=200")
    assert found["serving-decode-high"].steps[-1].stop == 131072


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("llama-3.1-8b", "8734c5f19c699c63"),
        ("gemma-3-1b", "1bb7f8da020f1cd4"),
        ("qwen2.5-vl-7b", "d073bb57cd12c92d"),
    ],
)
def test_released_sequences_keep_their_ids_and_can_be_written_as_calls(model, expected):
    found = sequences(model=model)
    assert digest([(name, each.id) for name, each in found.items()]) == expected
    for each in found.values():
        assert parse_steps(format_steps(each.steps)) == each.steps


def test_a_right_port_passes_and_no_call_is_longer_than_the_context(model):
    seen = []
    run = ropecheck.check(recording(seen), model=model)
    assert run.outcome == "PASS"
    assert [case.status for case in run.cases] == ["pass"] * 21
    assert max(q[0] for q, *_ in seen) == 1200
    assert {spec.layer_index for *_, spec in seen} >= set(range(6))


@pytest.mark.integration
def test_a_long_case_is_exported_in_parts_and_an_older_whole_answer_still_counts(model, tmp_path):
    options = {"model": model, "select": "last-"}

    def answer(folder, name, case):
        folder.mkdir(exist_ok=True)
        out_q, out_k = rope_ports.port(case.q, case.k, case.positions, case.spec)
        save_file({"out_q": out_q, "out_k": out_k}, folder / name, {"id": case.id})

    (source,) = select_cases(Settings(**options)).sources
    whole = source.load()
    answer(tmp_path / "old", "last-65537.safetensors", whole)
    assert ropecheck.check(str(tmp_path / "old"), **options).outcome == "PASS"

    paths = ropecheck.export_cases(tmp_path / "inputs", **options)
    for path in paths:
        part = ropecheck.Case("part", whole.spec, **load_file(path))
        assert part.tokens <= 1200
        answer(tmp_path / "new", path.name, part)
    assert ropecheck.check(str(tmp_path / "new"), **options).outcome == "PASS"
    (tmp_path / "new" / paths[3].name).unlink()
    assert ropecheck.check(str(tmp_path / "new"), diagnose=False, **options).outcome == "FAIL"


def test_each_call_of_a_long_case_tells_its_length():
    def reads_length(q, k, positions, spec):
        assert len(q) <= 40
        return rope_ports.port(q, k, positions, spec.replace(seq_len=int(positions.max()) + 1))

    run = ropecheck.check(reads_length, model="phi-4-mini", max_position=40, select="unordered")
    assert run.outcome == "PASS"


def test_sequences_stay_in_scope():
    seen = []
    limits = {"max_position": 70, "max_tokens": 33, "text_only": True, "heads": "model"}
    run = ropecheck.check(recording(seen), model="qwen2.5-vl-7b", select="serving-", **limits)
    assert run.outcome == "PASS"
    for q, k, positions, _ in seen:
        assert (q[1], k[1]) == (28, 4)
        assert q[0] <= 33
        assert positions.max() < 70
        assert (positions == positions[0]).all()


def test_a_declined_sequence_is_incomplete_and_says_what_describes_the_port(model):
    def short(q, k, positions, spec):
        if positions.max() >= 300:
            raise ropecheck.Unsupported("too far")
        return rope_ports.port(q, k, positions, spec)

    run = ropecheck.check(short, model=model, select="decode-low")
    assert (run.outcome, run.cases[0].scope_flags) == ("INCOMPLETE", "--max-position 300")
    assert ropecheck.check(short, model=model, select="decode", max_position=300).passed


def test_a_port_cannot_hide_a_fault_by_declining_an_earlier_call(model):
    def port(q, k, positions, spec):
        if len(q) == 2:
            raise ropecheck.Unsupported("two")
        return conditional_ports.full_tile(q, k, positions, spec)

    assert ropecheck.check(port, model=model, select="prefill", diagnose=False).outcome == "FAIL"


def test_a_kernel_that_counts_from_zero_is_not_asked_to_decode(model):
    def from_zero(q, k, spec):
        return rope_ports.port(q, k, np.arange(len(q)), spec)

    run = ropecheck.check(from_zero, model=model, args="q,k,spec", select=("prefill", "high"))
    assert run.outcome == "PASS"
    assert [(case.status, case.out_of_scope) for case in run.cases] == [
        ("pass", False),
        ("skip", True),
    ]


def test_a_cache_is_copied_once_for_a_loop_and_may_not_be_written(model):
    addresses = set()

    def port(q, k, positions, cache, spec):
        addresses.add(cache.ctypes.data)
        cos, sin = np.split(cache[positions], 2, axis=-1)
        if positions[0] == 400:
            cache[0, 0] = 2
        return tuple(rope_ports.numpy_port.apply_tables(x, cos, sin, spec) for x in (q, k))

    args = "q,k,positions,cos_sin_cache,spec"
    run = ropecheck.check(port, model=model, args=args, select="decode-low", diagnose=False)
    assert run.cases[0].failure == "input-changed"
    assert len(addresses) == 1


def test_a_kernel_that_takes_the_length_from_its_one_position_is_not_blamed():
    (spec,) = ropecheck.load_model("phi-4-mini").specs

    def step(q, k, pos):
        return rope_ports.port(q, k, np.array([pos]), spec.replace(seq_len=pos + 1))

    options = {"model": "phi-4-mini", "args": "q,k,pos", "select": ("edges", "drafts")}
    assert ropecheck.check(step, **options).outcome == "PASS"

    def never_switches(q, k, pos):
        return rope_ports.port(q, k, np.array([pos]), spec.replace(seq_len=1))

    assert ropecheck.check(never_switches, diagnose=False, **options).outcome == "FAIL"


@pytest.mark.integration
def test_shards_and_pytest_get_the_sequences(model, tmp_path):
    shards = [
        select_cases(Settings(model=model, shard=f"{index}/2"), sequences=True) for index in (1, 2)
    ]
    assert {source.id for source in shards[0].sources} == set(shards[1].shard.elsewhere)
    assert all(any(source.sequence for source in shard.sources) for shard in shards)

    port = f"{conditional_ports.__file__}:full_tile"
    flags = ["--ropecheck-model", model, "--ropecheck-port", port, "-k", "prefill or drafts"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout
    assert "-k serving-prefill" in done.stdout


def test_a_matrix_gets_the_sequences_and_a_directory_of_outputs_does_not(model, tmp_path):
    report = ropecheck.check_matrix(model, conditional_ports.full_tile, select="prefill")
    assert report.outcome == "FAIL"
    (case,) = ropecheck.check(str(tmp_path), model=model, select="prefill").cases
    assert (case.status, case.out_of_scope) == ("skip", True)


def test_a_command_is_not_started_for_each_decoding_step(model, tmp_path):
    log = tmp_path / "starts"
    script = tmp_path / "port.sh"
    script.write_text(f"echo x >> {log}; exit 77\n")
    run = ropecheck.check(f"cmd:sh {script}", model=model, select="decode-low")
    assert run.cases[0].description.startswith("4 calls")
    assert len(log.read_text().split()) < 20


def test_advice_holds_for_the_sequences_too(model):
    def rounds_worse_when_decoding(q, k, positions, spec):
        if len(q) == 1:
            return neg_pow(q, k, positions, spec)
        return rope_ports.port(q, k, positions, spec)

    options = {"model": model, "select": ("first-8", "decode-high"), "overrides": "head_dim=24"}
    advice = ropecheck.check(rounds_worse_when_decoding, **options).advice
    options |= {"contract": str(advice.contract), "reference": advice.reference}
    assert ropecheck.check(rounds_worse_when_decoding, **options).outcome == "PASS"


def test_a_search_finds_what_the_fixed_sequences_miss_and_follows_its_seed(model):
    fixed = {step.tokens for each in sequences(model=model).values() for step in each.steps}
    port = conditional_ports.wrong_when(lambda q, *_: len(q) not in fixed)
    runs = [
        ropecheck.check(port, model=model, select="search", search=1e5, seed=seed, diagnose=False)
        for seed in (1, 1, 2)
    ]
    assert {run.outcome for run in runs} == {"FAIL"}
    assert runs[0].cases[0].reason == runs[1].cases[0].reason != runs[2].cases[0].reason
    assert ropecheck.check(rope_ports.port, model=model, select="search", search=0.01).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 3}, "--seed needs --search"),
        ({"calls": "0", "search": 1}, "cannot go with --search"),
        ({"calls": " ; "}, "names no call"),
        ({"calls": "5-2"}, "'5-2' is not a position"),
        ({"calls": "0 step=3"}, "'step=3' is none of"),
        ({"calls": "0-4 rows=2"}, "do not make 2 rows"),
        ({"calls": "0 heads=0/1"}, "at least 1"),
        ({"calls": "1199 steps=2"}, "from 0 to 1199"),
        ({"calls": "0 layer=6"}, "layer 6 is not"),
        ({"calls": "0 steps=9999999"}, "more than the limit"),
        ({"calls": "0 heads=999999999/1"}, "past the limit"),
        ({"calls": "0", "model": None}, "--calls needs --model"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(ropecheck.InputError, match=message):
        ropecheck.check(rope_ports.port, **{"model": model} | options)


@pytest.mark.parametrize("layout", ["thd", "bhtd", "flat"])
def test_misaligned_views_and_empty_calls_are_sent_only_if_declared(layout):
    def calls(**traits):
        seen = set()

        @ropecheck.port(layout=layout, args="q,k,positions", **traits)
        def port(q, k, positions):
            seen.add((q.size == 0, q.size > 0 and q.ctypes.data % 16 > 0))

        ropecheck.check(port, model="pythia-70m", select="first-8", diagnose=False)
        return seen

    assert calls() == {(False, False)}
    assert calls(misaligned=True, empty=True) == {(False, False), (False, True), (True, False)}


def test_faults_in_misaligned_and_empty_calls_fail():
    def aligned_only(q, k, positions, spec):
        return rope_ports.port(q, k, positions + (q.ctypes.data % 16 > 0), spec)

    def reads_first_position(q, k, positions, spec):
        return rope_ports.port(q, k, positions[0] + np.arange(len(q)), spec)

    for port, way in ((aligned_only, "misaligned"), (reads_first_position, "empty")):
        declared = ropecheck.port(**{way: True})(port)
        (case,) = ropecheck.check(declared, model="pythia-70m", select="first-8").cases
        assert case.failed
        assert f"in the {way} call" in case.reason


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux only")
def test_a_kernel_is_not_blamed_for_bfloat16_in_tritons_interpreter(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel = tmp_path / "kernel.py"
    kernel.write_text(
        """
import torch, triton, triton.language as tl

@triton.jit
def turn(x, cos, sin, heads, PAIRS: tl.constexpr):
    row, pair = tl.program_id(0), tl.arange(0, PAIRS)
    c, s = tl.load(cos + row // heads * PAIRS + pair), tl.load(sin + row // heads * PAIRS + pair)
    first = x + row * 2 * PAIRS + pair
    a, b = tl.load(first), tl.load(first + PAIRS)
    tl.store(first, a * c - b * s)
    tl.store(first + PAIRS, a * s + b * c)

def port(x, cos, sin):
    turn[(x.shape[0] * x.shape[1],)](x, cos, sin, x.shape[1], cos.shape[1])
"""
    )
    options = {"model": "smollm2-135m", "calls": "7-8", "contract": "rounding"}
    options |= {"framework": "torch", "args": "x,cos,sin"}
    assert ropecheck.check(str(kernel), dtype="float16", **options).outcome == "PASS"
    run = ropecheck.check(str(kernel), dtype="bfloat16", **options)
    assert run.outcome == "INCOMPLETE"
    assert "Triton's interpreter" in run.cases[0].reason
