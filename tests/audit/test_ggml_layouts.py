"""Finding ggml's and llama.cpp's libraries, wherever an installation keeps them."""

import os
from pathlib import Path

import pytest

from ropecheck.core import ggml
from ropecheck.core.errors import InputError

HOMEBREW = (
    "opt/llama.cpp/lib/libllama.dylib",
    "opt/ggml/lib/libggml-base.dylib",
    "opt/ggml/libexec/libggml-cpu.so",
)
BUILD = tuple(f"build/bin/{name}.so" for name in ("libllama", "libggml-base", "libggml-cpu"))


@pytest.mark.parametrize(
    ("files", "variable", "folder"),
    [
        (BUILD, "ROPECHECK_GGML", "."),
        (BUILD, "ROPECHECK_GGML", "build"),
        (BUILD, "ROPECHECK_GGML", "build/bin"),
        (HOMEBREW, "HOMEBREW_PREFIX", "."),
        (HOMEBREW, "ROPECHECK_GGML", "opt/llama.cpp"),
    ],
)
def test_each_layout_is_searched(tmp_path, monkeypatch, files, variable, folder):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in ("ROPECHECK_GGML", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path / folder))
    found = [ggml.find_library(Path(name).stem) for name in files]
    assert found == [tmp_path / name for name in files]


def test_a_folder_without_the_libraries_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ROPECHECK_GGML", str(tmp_path))
    with pytest.raises(InputError, match=f"not found in {tmp_path}: set ROPECHECK_GGML"):
        ggml.find_library("libllama")


@pytest.mark.integration
def test_a_cpu_backend_for_one_kind_of_cpu_is_chosen(tmp_path, monkeypatch):
    """Release archives and Homebrew have no plain libggml-cpu, only variants that score the CPU."""
    (tmp_path / "libggml-base.so").touch()
    for name, score in {"x64": 1, "haswell": 64, "unsupported": 0}.items():
        (tmp_path / "score.c").write_text(f"int ggml_backend_score(void) {{ return {score}; }}")
        assert not os.system(f"cd {tmp_path} && cc -shared score.c -o libggml-cpu-{name}.so")
    monkeypatch.setenv("ROPECHECK_GGML", str(tmp_path))
    assert ggml.open_cpu_backend().ggml_backend_score() == 64
    with pytest.raises(InputError, match=r"not supported: .* has no ggml_version"):
        ggml.open_library(tmp_path / "libggml-cpu-x64.so", "ggml_version")
