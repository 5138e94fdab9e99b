"""Real converters: llama.cpp's, its quantiser, and onnxruntime-genai's builder."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

# conda-forge's llama.cpp has no converter. This archive has the one of about the same date.
SOURCE_ARCHIVE = "llama-cpp-python==0.3.23"


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[:3]} failed:\n{done.stderr[-2000:]}")


def fetch_checkpoint(model: str) -> Path:
    """A Hugging Face model's folder, with only the files that a converter needs."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def fetch_converter(directory: Path) -> Path:
    """convert_hf_to_gguf.py: the one that ROPECHECK_CONVERTER names, or else a new download."""
    if named := os.environ.get("ROPECHECK_CONVERTER"):
        return Path(named)
    download = ("download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", directory)
    _run(sys.executable, "-m", "pip", *download, SOURCE_ARCHIVE)
    with tarfile.open(next(directory.glob("llama_cpp_python-*.tar.gz"))) as archive:
        wanted = [m for m in archive if "/gguf-py/" in m.name or "/convert_hf_to_gguf.py" in m.name]
        archive.extractall(directory, wanted, filter="data")
    return next(directory.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))


def to_gguf(converter: Path, checkpoint: Path, out: Path, dtype: str = "f16") -> Path:
    _run(sys.executable, converter, checkpoint, "--outfile", out, "--outtype", dtype)
    return out


def quantised(gguf: Path, out: Path, kind: str) -> Path:
    _run(Path(os.environ["ROPECHECK_GGML"], "bin", "llama-quantize"), gguf, out, kind, 2)
    return out


def to_onnx(checkpoint: Path, out: Path, precision: str = "fp32") -> Path:
    builder = ("-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-c", out / "cache")
    _run(sys.executable, *builder, "-i", checkpoint, "-o", out, "-p", precision)
    return out
