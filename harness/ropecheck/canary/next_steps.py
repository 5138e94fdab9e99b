"""What `ropecheck canary` tells the user to do with the folder that it wrote."""

import shlex
from pathlib import Path

from ropecheck.canary.folder import LAUNCHER, PROMPTS, Written

# A prefill of this many tokens takes seconds on a CPU. One of 131,072 can take half an hour.
_QUICK_CONTEXT = 8192


def next_steps(written: Written, directory: Path, max_position: int | None) -> str:
    canary = written.canary
    context = min(max_position or _QUICK_CONTEXT, canary.context)
    # A name that starts with a dash would be taken for a flag.
    name = f"./{directory}" if str(directory).startswith("-") else str(directory)
    folder, gguf, modelfile, launcher = (
        shlex.quote(path)
        for path in (name, f"{name}/canary.gguf", f"{name}/Modelfile", f"{name}/{LAUNCHER}")
    )
    converter = "llama.cpp/convert_hf_to_gguf.py"
    if canary.family.hashes_tokenizer:
        converter = f"{launcher} {converter}"
    limit = f" --max-position {context}" if context < canary.context else ""
    layers = f"{len(canary.kinds)} layer{'s' * (len(canary.kinds) > 1)}"
    tower = "\nIt has no vision weights, so load it as a text model." * canary.family.needs_tower
    return f"""\
Wrote a canary of {canary.name} to {directory}: {canary.family.architecture}, {layers}, \
{written.size / 1e6:.1f} MB.{tower}

1. Serve it as you serve the model: same converter, same flags, but unquantised weights.
     python {converter} {folder} --outtype f32 --outfile {gguf}
     llama-server -m {gguf} -c {context}
   or: ollama create canary -f {modelfile}
   or: vllm serve {folder}
   or: mlx_lm.server --model {folder}

2. Check the server:
     ropecheck audit --canary {folder} http://localhost:8080{limit}

Without a server, give --engine file.py:function for a function from token ids to logits. Or run
the {written.prompts} prompts in {PROMPTS}, and give a file of each one's last logits."""
