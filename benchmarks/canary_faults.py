"""Ten faults planted in transformers, as a canary sees them and as SmolLM2's top logprobs do.

The engine under test runs in bfloat16. The comparison holds its 20 likeliest tokens, at each of a
prompt's last 32 positions, to the right engine in float32. It detects a fault if their logprobs
differ on average by over twice as much as those of the right engine in bfloat16.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ropecheck import audit_model
from ropecheck.canary.folder import write_canary
from ropecheck.models import load_model

MODEL, PRESET, THETA, PAIRS = "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m", 1e5, 32
LENGTHS, LAST, TOP = (64, 1024), 32, 20


class Fault(NamedTuple):
    theta: float = THETA
    slowed_by: float = 1
    slowed_from: int = 0
    magnitude: float = 1
    positions: Callable[[Any], Any] = lambda positions: positions
    rotates_q: bool = True
    interleaved: bool = False


FAULTS = {
    "theta lost (10,000)": Fault(theta=1e4),
    "theta 10% too large": Fault(theta=1.1 * THETA),
    "theta 1% too large": Fault(theta=1.01 * THETA),
    "stray linear factor 2": Fault(slowed_by=2),
    "slower half of the pairs 4 times too slow": Fault(slowed_by=4, slowed_from=PAIRS // 2),
    "magnitude 1.05": Fault(magnitude=1.05),
    "Q and K not permuted": Fault(interleaved=True),
    "q not rotated": Fault(rotates_q=False),
    "table of 512 positions": Fault(positions=lambda positions: positions.clamp(max=511)),
    "positions in bfloat16": Fault(positions=lambda positions: positions.bfloat16().float()),
}


@contextmanager
def planted(fault: Fault) -> Iterator[None]:
    def rotate(x: Any) -> Any:
        frequencies = fault.theta ** -(torch.arange(PAIRS) / PAIRS)
        frequencies[fault.slowed_from :] /= fault.slowed_by
        angles = fault.positions(torch.arange(x.shape[-2]).float())[:, None] * frequencies
        turn = fault.magnitude * torch.exp(1j * angles)
        if fault.interleaved:
            turned = torch.complex(x[..., 0::2].float(), x[..., 1::2].float()) * turn
            return torch.view_as_real(turned).flatten(-2).to(x.dtype)
        turned = torch.complex(*x.float().chunk(2, -1)) * turn
        return torch.cat((turned.real, turned.imag), -1).to(x.dtype)

    def apply(q: Any, k: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return rotate(q) if fault.rotates_q else q, rotate(k)

    with mock.patch("transformers.models.llama.modeling_llama.apply_rotary_pos_emb", apply):
        yield


def logits_of(model: Any, kept: int, tokens: Any) -> Any:
    with torch.inference_mode():
        ids = torch.as_tensor(tokens)[None]
        return model(ids, use_cache=False, logits_to_keep=kept).logits[0].float()


def compare(scratch: Path) -> None:
    torch.set_num_threads(1)
    write_canary(load_model(PRESET), scratch / PRESET)
    load = AutoModelForCausalLM.from_pretrained
    canary = partial(logits_of, load(scratch / PRESET, dtype=torch.bfloat16), 1)
    real, reference = (load(MODEL, dtype=dtype) for dtype in (torch.bfloat16, torch.float32))
    text = AutoTokenizer.from_pretrained(MODEL).encode(topics["execmodel"])
    due = {n: logits_of(reference, LAST, text[:n]).log_softmax(-1).topk(TOP) for n in LENGTHS}

    seconds = dict.fromkeys(("canary", *LENGTHS), 0.0)
    noise: dict[int, float] = {}
    print("fault", "canary", *(f"logprobs, {n:,} tokens" for n in LENGTHS), sep=" | ")
    for name, fault in {"none": Fault(), **FAULTS}.items():
        with planted(fault):
            start = time.process_time()
            run = audit_model(canary=scratch / PRESET, engine=canary, max_position=LENGTHS[-1])
            seconds["canary"] += time.process_time() - start
            found = dict.fromkeys(each.id for case in run.cases for each in case.findings)
            cells = [" ".join([run.outcome, *found])]
            for length, (logprobs, tokens) in due.items():
                start = time.process_time()
                got = logits_of(real, LAST, text[:length]).log_softmax(-1).gather(-1, tokens)
                seconds[length] += time.process_time() - start
                gap = float((got - logprobs).abs().mean())
                ratio = gap / noise.setdefault(length, gap)
                cells.append(f"{'detected' if ratio > 2 else 'not detected'} ({ratio:.1f})")
        print(name, *cells, sep=" | ", flush=True)
        if fault == Fault() and run.outcome != "PASS":
            sys.exit("the right engine did not pass")
    each = (f"{total / (1 + len(FAULTS)):.1f} s" for total in seconds.values())
    print("CPU time for one check, without the reference's", *each, sep=" | ")
