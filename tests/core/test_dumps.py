"""`ropecheck judge`, on tensors as people really save them."""

import json
import os
import resource
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import rope_ports
import ropecheck
from rope_ports import production
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.layouts import to_layout
from ropecheck.core.tensorfile import read_tensors

(SPEC,) = ropecheck.load_model("qwen3-8b").specs
POSITIONS = np.arange(100, 140)
BFLOAT16 = numpy_dtype("bfloat16")
JUDGE = ("judge", "--model", "qwen3-8b", "--positions", "100:140")


def rotated(dtype=np.float32, port=rope_ports.port, spec=SPEC, positions=POSITIONS):
    random = np.random.default_rng(0)
    q, k = (random.standard_normal((40, heads, 128), np.float32).astype(dtype) for heads in (4, 2))
    return {"q": q, "k": k}, dict(zip("qk", port(q, k, positions, spec), strict=True))


def save(name, value):
    if name.endswith(".npz"):
        np.savez(name, **value)
    elif name.endswith(".safetensors"):
        save_file(value, name)
    elif name.endswith(".npy"):
        np.save(name, value)
    else:
        value.tofile(name)
    return name


def files(suffix, before, after):
    return "--before", save(f"a{suffix}", before), "--after", save(f"b{suffix}", after)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".bin"])
def test_every_format_passes_when_right_and_names_a_wrong_theta(cli, suffix, dtype):
    for spec, status in ((SPEC, 0), (SPEC.replace(theta=1e4), 1)):
        before, after = rotated(dtype, spec=spec)
        if suffix in (".npy", ".bin"):
            before, after = before["k"], after["k"]
        raw = ("--shape", "-1,2,128", "--dtype", np.dtype(dtype).name) if suffix == ".bin" else ()
        cli(*JUDGE, *files(suffix, before, after), *raw, "--json", "run.json", status=status)
        run = ropecheck.read_run("run.json")
        assert (run.command, str(run.contract)) == ("judge", "rounding")
        assert len(run.cases) == (2 if isinstance(before, dict) else 1)
        found = {finding.id for case in run.cases for finding in case.findings}
        assert found == ({"theta-default"} if status else set())


@pytest.mark.parametrize(
    ("position", "scale", "reason"), [(0, 1, "every position is 0"), (100, 0, "all zero")]
)
def test_a_dump_in_which_nothing_turns_cannot_pass(cli, position, scale, reason):
    k = scale * rotated()[0]["k"][:1]
    judge = (*JUDGE[:3], "--positions", f"{position}:{position + 1}")
    assert reason in cli(*judge, *files(".npy", k, k), status=2)
    assert "fault" in cli(*judge, *files(".npy", k, k + 1), status=1)


def test_the_scope_says_what_a_dump_does_not_reach():
    def scope(positions, names="qk"):
        sides = ({name: side[name] for name in names} for side in rotated(positions=positions))
        return ropecheck.judge_tensors(*sides, positions, model="qwen3-8b").scope

    assert scope(POSITIONS) == ("positions 100 to 139 of 40,960",)
    assert scope(np.linspace(0, 40_959, 40).astype(int), "k") == ("one tensor only",)


@pytest.mark.parametrize("layout", ["thd", "bthd", "bhtd", "flat"])
def test_every_layout(cli, layout):
    before, after = (to_layout(side["q"], layout) for side in rotated())
    assert "PASS" in cli(*JUDGE, *files(".npy", before, after), "--layout", layout)


def test_batch_rows_have_positions_of_their_own_or_share_them(cli):
    for positions in (POSITIONS.reshape(2, 20), POSITIONS[:20]):
        by_token = np.broadcast_to(positions, (2, 20)).reshape(-1)
        sides = (side["k"].reshape(2, 20, 2, 128) for side in rotated(positions=by_token))
        at = save("at.npy", positions.astype(np.int32))
        cli(*JUDGE[:3], *files(".npy", *sides), "--layout", "bthd", "--positions", at)


def test_16_bit_values_saved_wider_are_noticed(cli):
    narrow = rotated(BFLOAT16, production.transformers)
    for saved_as in (np.float32, np.float64, ">f4"):
        dumps = files(".npy", *(side["q"].astype(saved_as) for side in narrow))
        assert "all are bfloat16 values" in " ".join(cli(*JUDGE, *dumps).split())
        cli(*JUDGE, *dumps, "--dtype", "float32", "--no-diagnose", status=1)
    cli(
        *JUDGE,
        *files(".npy", *(side["q"].view(np.uint16) for side in narrow)),
        "--dtype",
        "bfloat16",
    )


def test_narrow_outputs_of_wide_inputs_pass_only_if_that_is_declared(cli):
    before, after = (side["q"] for side in rotated())
    dumps = files(".npy", before, after.astype(BFLOAT16).astype(np.float32))
    assert "give --dtype bfloat16" in " ".join(
        cli(*JUDGE, *dumps, "--no-diagnose", status=1).split()
    )
    cli(*JUDGE, *dumps, "--dtype", "bfloat16")


def test_tensors_are_matched_by_name_and_v_is_not_blamed(cli):
    before, after = rotated()
    renamed = {"k_embed": after["k"], "out_q": after["q"], "v": before["k"], "q": before["q"]}
    dumps = files(".npz", {**before, "v": before["k"], "position_ids": POSITIONS}, renamed)
    printed = " ".join(cli(*JUDGE[:3], *dumps, "--positions", "a.npz").split())
    assert "2 passed" in printed
    assert "not judged: v." in printed
    assert "1 passed" in cli(*JUDGE, "--before", "a.npz:k", "--after", "b.npz:k_embed")


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_one_file_may_hold_both_sides_and_a_mask(cli, suffix):
    for spec, status in ((SPEC, 0), (SPEC.replace(theta=1e4), 1)):
        before, after = rotated(spec=spec)
        tensors = {"q_in": before["q"], "q_out": after["q"], "k": before["k"], "k_rot": after["k"]}
        both = save(f"both{suffix}", tensors | {"attention_mask": np.ones((1, 40), bool)})
        cli(*JUDGE, "--before", both, "--after", both, "--json", "run.json", status=status)
        assert sorted(case.name for case in ropecheck.read_run("run.json").cases) == ["k", "q_in"]


@pytest.mark.parametrize(
    "name", ["past_key_values.0.key", "past_key_values.3.0", "k_v2", "keys_values.k", "rope_v2"]
)
def test_a_key_is_judged_whatever_else_its_name_says(name):
    before, after = rotated()
    values = dict.fromkeys(("past_key_values.0.value", "past_key_values.3.1", "v0"), before["k"])
    sides = {"q": before["q"], name: before["k"]}, {"q": after["q"], name: before["k"]}
    run = ropecheck.judge_tensors(*(side | values for side in sides), POSITIONS, model="qwen3-8b")
    assert {case.name: case.status for case in run.cases} == {"q": "pass", name: "fail"}


def test_bfloat16_bits_in_an_npz_need_their_type(cli, refused):
    sides = ({name: x.view(np.uint16) for name, x in side.items()} for side in rotated(BFLOAT16))
    dumps = files(".npz", *sides)
    assert "2 passed" in cli(*JUDGE, *dumps, "--dtype", "bfloat16")
    assert "give --dtype bfloat16" in refused(*JUDGE, *dumps)


def test_an_npz_that_inflates_past_the_limit_is_refused_by_its_header(refused):
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**17, 8, 128)}
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("k.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    assert "past the limit" in refused(*JUDGE, "--before", "huge.npz", "--after", "huge.npz")


def test_more_files_can_be_held_than_may_be_open(tmp_path):
    for index in range(400):
        save_file({"x": np.full(1, index)}, tmp_path / f"{index}.safetensors")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        held = [read_tensors(tmp_path / f"{index}.safetensors")[0] for index in range(400)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [int(tensors["x"][0]) for tensors in held] == list(range(400))


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_keys_that_were_stored_in_8_bits_pass_once_that_is_declared(cli, dtype):
    before, after = rotated(dtype)
    after["k"] = after["k"].astype(ml_dtypes.float8_e4m3fn).astype(dtype)
    dumps = files(".npz", before, after)
    cli(*JUDGE, *dumps, "--no-diagnose", status=1)
    cli(*JUDGE, *dumps, "--stored-as", "e4m3")
    cli(
        *JUDGE,
        *dumps,
        "--stored-as",
        "e4m3",
        "--set",
        "rope_theta=1.1e6",
        "--no-diagnose",
        status=1,
    )


def test_the_length_is_that_of_the_positions():
    model = ropecheck.load_model("phi-3-mini-128k")
    x = np.random.default_rng(0).standard_normal((8, 1, 96), np.float32)
    for start in (0, 5000):
        at = start + np.arange(8)
        y = rope_ports.port(x, x, at, model.specs[0].replace(seq_len=start + 8))[0]
        assert ropecheck.judge_tensors(x, y, at, model="phi-3-mini-128k").passed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--after", "absent.npy"), "absent.npy"),
        (("--after", "cut.npy"), "truncated"),
        (("--after", "objects.npy"), "plain arrays"),
        (("--after", "short.npy"), "[40, 4, 128] before and [39, 4, 128] after"),
        (("--after", "ints.npy"), "no float type"),
        (("--after", "two.npz"), "pick each as FILE:NAME"),
        (("--after", "two.npz:z"), "no tensor z, only x, y"),
        (("--after", "raw.bin"), "give --shape and --dtype"),
        (("--after", "raw.bin", "--shape", "41,4,128", "--dtype", "float32"), "81,920 bytes"),
        (("--after", "raw.bin", "--shape", "4,x"), "--shape"),
        (("--after", "b.npy", "--positions", "0:41"), "40 tokens"),
        (("--after", "b.npy", "--positions", "5:5"), "START to STOP"),
        (("--after", "b.npy", "--layout", "bhtd"), "is not bhtd"),
        (("--after", "b.npy", "--dtype", "float16"), "not float16 values"),
        (("--after", "b.npy", "--model", "phi-2"), "[tokens, heads, 80]"),
        (("--after", "b.npy", "--model", "gemma-3-27b"), "--layer-type"),
        (("--after", "b.npy", "--json", "a.npy"), "a.npy"),
        (("--after", "a.npy"), "both --before and --after"),
    ],
)
def test_what_does_not_fit_is_one_line(refused, words, cause):
    before, after = (side["q"] for side in rotated())
    files(".npy", before, after)
    Path("cut.npy").write_bytes(Path("b.npy").read_bytes()[:1000])
    save("objects.npy", np.array([{}], object))
    save("short.npy", after[1:])
    save("ints.npy", after.astype(np.int32))
    save("two.npz", {"x": after, "y": after})
    save("raw.bin", after)
    command = ("judge", *JUDGE[3:]) if "--model" in words else JUDGE
    assert cause in refused(*command, "--before", "a.npy", *words)


@pytest.mark.integration
def test_torch_files_are_read_and_their_code_is_never_run(cli, refused):
    import torch

    class Trap:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    for name, side in zip("ab", rotated(BFLOAT16), strict=True):
        tensors = {
            key: torch.from_numpy(x.astype(np.float32)).bfloat16() for key, x in side.items()
        }
        torch.save({"layer": tensors, "step": 3}, f"{name}.pt")
    cli(*JUDGE, "--before", "a.pt", "--after", "b.pt", "--json", "run.json")
    cases = json.loads(Path("run.json").read_text())["cases"]
    assert [case["name"] for case in cases] == ["layer.q", "layer.k"]

    torch.save(Trap(), "trap.pt")
    assert "never unpickles" in refused(*JUDGE, "--before", "a.pt", "--after", "trap.pt")
    assert not Path("unpickled").exists()
