"""Canaries in llama-server, Ollama and mlx_lm.server, each through its own converter."""

import json
import shutil
from pathlib import Path

import pytest
from canary_runs import audit, named, reasons
from click.testing import CliRunner

from ropecheck import InputError
from ropecheck.canary.folder import write_canary
from ropecheck.cli.subcommands.audit import audit as audit_command
from ropecheck.models import load_model

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
CONTEXT = 600


@pytest.fixture(scope="module")
def servers():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        import canary_servers
    return canary_servers


@pytest.fixture(scope="module")
def converted(servers, canary_of, llama, gemma, tmp_path_factory):
    """By name: a canary's folder, and the GGUF that llama.cpp's converter made of it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tests" / "audit")
        from converters import fetch_converter

    folders = {
        "llama": llama,
        "gemma": gemma,
        "yarn": canary_of("qwen3-8b-yarn"),
        "gpt-oss": canary_of("gpt-oss-20b"),
        "unpermuted": shutil.copytree(llama, tmp_path_factory.mktemp("canary") / "unpermuted"),
    }
    converter = fetch_converter(tmp_path_factory.mktemp("converter"))
    ggufs = servers.to_ggufs(list(folders.values()), converter)
    return dict(zip(folders, zip(folders.values(), ggufs, strict=True), strict=True))


@pytest.fixture
def in_llama_server(servers, converted):
    def run(name, *flags, positions=CONTEXT):
        folder, gguf = converted[name]
        with servers.llama_server(gguf, *flags, context=CONTEXT) as server:
            return audit(folder, server.url, positions)

    return run


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama", ""),
        ("llama", "-fa on"),
        ("llama", "-fa off"),
        ("llama", "-fa on -ctk q8_0 -ctv q8_0"),
        ("llama", "--cache-reuse 256"),
        ("gemma", ""),
        ("yarn", ""),
    ],
)
def test_a_right_llama_server_passes(in_llama_server, name, flags):
    run = in_llama_server(name, *flags.split())
    assert run.outcome == "PASS"
    assert {"decoding", "prefix reuse"} <= {case.series.split(",")[0] for case in run.cases}


@pytest.mark.parametrize(
    ("name", "flags", "findings"),
    [
        ("llama", "--rope-freq-base 10000", {"theta-default"}),
        ("llama", "--rope-freq-base 10000 -fa on -ctk q8_0 -ctv q8_0", {"theta-default"}),
        ("llama", "--rope-scaling linear --rope-scale 2", {"scaling-factor"}),
        ("llama", "--rope-scaling yarn --rope-scale 4", {"scaling-stray"}),
        ("gemma", "--override-kv gemma3.rope.freq_base_swa=float:1000000", {"layer-type"}),
        ("yarn", "--cache-reuse 256", {"magnitude-reapplied"}),
        ("gpt-oss", "", {"yarn-truncate"}),
    ],
)
def test_a_fault_in_llama_server_is_named(in_llama_server, name, flags, findings):
    run = in_llama_server(name, *flags.split())
    assert (run.outcome, named(run)) == ("FAIL", findings)


def test_a_conversion_that_does_not_permute_q_and_k_is_named(in_llama_server, converted):
    from gguf import GGUFReader
    from safetensors.numpy import load_file

    folder, gguf = converted["unpermuted"]
    weights = load_file(folder / "model.safetensors")
    for tensor in GGUFReader(gguf, "r+").tensors:
        if tensor.name in ("blk.0.attn_q.weight", "blk.0.attn_k.weight"):
            name = tensor.name.removesuffix(".weight")[-1]
            tensor.data[:] = weights[f"model.layers.0.self_attn.{name}_proj.weight"]
    assert named(in_llama_server("unpermuted")) == {"pairing"}


def test_a_q4_0_cache_is_not_blamed(in_llama_server):
    run = in_llama_server("llama", "-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0")
    assert run.outcome == "INCOMPLETE"
    assert "too coarse" in reasons(run)


def test_a_short_context_is_not_blamed_and_the_command_says_so(servers, converted):
    folder, gguf = converted["llama"]
    with servers.llama_server(gguf, context=CONTEXT) as server:
        done = CliRunner().invoke(audit_command, ["--canary", str(folder), server.url])
        with pytest.raises(InputError, match="another model"):
            audit(converted["gemma"][0], server.url)
    assert done.exit_code == 2
    assert "--max-position" in done.stdout
    assert "INCOMPLETE" in done.stdout


def test_a_right_ollama_passes(servers, canary_of, tmp_path):
    folder = canary_of("llama-3.2-1b")
    with servers.ollama_server(tmp_path) as server:
        servers.add_to_ollama(server.url, folder, tmp_path)
        assert audit(folder, server.url, CONTEXT).outcome == "PASS"


def test_a_right_mlx_server_passes(servers, canary_of):
    folder = canary_of("llama-3.2-1b")
    with servers.mlx_server(folder) as server:
        assert audit(folder, server.url, 150).outcome == "PASS"


def test_mlx_rounds_the_ramp_of_gpt_oss_as_it_is_published(canary_of):
    import mlx.core as mx
    import mlx_lm

    folder = canary_of("gpt-oss-20b", quantization_config={"quant_method": "mxfp4"})
    model, _ = mlx_lm.load(str(folder))
    run = audit(folder, lambda tokens: model(mx.array(tokens)[None])[0, -1], CONTEXT)
    assert named(run) == {"yarn-truncate"}


def test_mlx_server_loses_the_theta_of_a_config_that_transformers_5_saved(servers, llama, tmp_path):
    config = json.loads((llama / "config.json").read_text("utf-8"))
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": config.pop("rope_theta")}
    write_canary(load_model(config), tmp_path / "canary")
    with servers.mlx_server(tmp_path / "canary") as server:
        assert named(audit(tmp_path / "canary", server.url, 150)) == {"theta-default"}
