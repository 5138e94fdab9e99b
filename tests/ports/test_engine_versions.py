"""An adapter refuses an engine version that it does not support, before it imports it."""

import re

import pytest

import ropecheck
from ropecheck.core.engines import Requirement


@pytest.mark.parametrize(
    ("port", "package", "version", "advice"),
    [
        ("transformers", "transformers", "4.56.2", "transformers>=4.57,<6"),
        ("transformers", "transformers", "6.0.0rc1", "transformers>=4.57,<6"),
        ("mlx", "mlx_lm", "0.31.2", "mlx-lm>=0.32"),
        ("onnxruntime", "onnxruntime", "1.9.0", "onnxruntime>=1.23"),
        ("vllm", "vllm", "0.11.0+cpu", "vllm>=0.35"),
        ("rope_ports.adapters.sglang:port", "sglang", "0.5.3.post1", "sglang>=1.0"),
    ],
)
def test_an_unsupported_version_is_refused_by_name(
    check, tmp_path, monkeypatch, port, package, version, advice
):
    info = tmp_path / f"{package}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    expected = f"{version} is not supported; pip install '{advice}'"
    with pytest.raises(ropecheck.InputError, match=re.escape(expected)):
        check(port, in_process=True)


@pytest.mark.parametrize("version", ["4.57", "4.57.0.dev0", "4.100.1", "5.27.1", "0.1.dev9+g12"])
def test_versions_in_the_range_and_untagged_builds_are_admitted(version):
    assert Requirement("transformers", "4.57", "6").admits(version)
