"""An engine made of the numpy port, with room for faults."""

from collections import defaultdict

import numpy as np

from rope_ports import port
from ropecheck.audit.engine import Loaded
from ropecheck.audit.reading import Attended
from ropecheck.audit.schedule import Recorder
from ropecheck.cases.positions import on_every_axis, spec_for_call
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.layer_ranges import layers_text
from ropecheck.models import load_model

CONFIG = {
    "model_type": "llama",
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 4,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
}


def layer_input(layer, width, tokens):
    """`[tokens, 2, width]`, the same for every token."""
    drawn = np.random.default_rng(layer).standard_normal((1, 2, width), np.float32)
    return np.repeat(drawn, tokens, axis=0)


def rotated(x, positions, spec):
    spec = spec_for_call(spec, positions)
    return port(x, x, on_every_axis(positions, spec), spec)[1]


def cache_of(source=CONFIG, changes=None, dtype="float32", **options):
    """A function for `--engine`. `changes` gives some layers another spec, from their own."""
    model = load_model(source, **options)

    def keys(positions):
        layers = []
        for layer, own in enumerate(model.layers):
            spec = (changes or {}).get(layer, lambda same: same)(own)
            width = (spec or model.specs[0]).head_dim
            x = layer_input(layer, width, len(positions)).astype(numpy_dtype(dtype))
            layers.append(x if spec is None else rotated(x, positions, spec))
        return layers

    return keys


class Simulated:
    """An engine that hands everything over, and numbers the tokens of a sequence itself.

    Args:
        numbering: from a schedule to the position that each of its tokens has in the end.
        in_cache: from a layer's keys and the schedule to what the cache holds in the end.
        noise: in the input of a sequence's tokens, past layer 0.
        loaded: fields of `Loaded`.
    """

    def __init__(
        self,
        numbering=lambda schedule: schedule.positions(),
        in_cache=lambda keys, schedule: keys,
        noise=0.0,
        scale=0.125,
        rotates_q=True,
        model=CONFIG,
        **loaded,
    ):
        self.loaded = Loaded("simulated", token=7, **loaded)
        self.layers = load_model(model).layers
        self.numbering, self.in_cache = numbering, in_cache
        self.noise, self.scale, self.rotates_q = noise, scale, rotates_q
        self.schedules = []

    def alone(self, positions, length, noise=0.0):
        reading = {}
        for layer, spec in enumerate(self.layers):
            q, k, v = (layer_input(3 * layer + n, spec.head_dim, len(positions)) for n in range(3))
            for x in (q, k, v) if layer and noise else ():
                x += noise * np.random.default_rng(layer).standard_normal(x.shape)
            q = rotated(q, positions, spec) if self.rotates_q else q
            reading[layer] = Attended(rotated(k, positions, spec), v, q, self.scale)
        return reading

    def sequence(self, schedule, length):
        self.schedules.append(schedule)
        recorder, indices = Recorder(schedule), np.arange(schedule.tokens)
        for layer, attended in self.alone(self.numbering(schedule), length, self.noise).items():
            recorder.wrote(layer, indices, attended)
            recorder.holds(layer, indices, Attended(self.in_cache(attended.k, schedule)))
        return recorder.reading()

    def close(self):
        pass


def _by_row(cases, value_of):
    """Each case's value, with the layers that share a series and a value under one name."""
    rows = defaultdict(list)
    for case in cases:
        rows[case.name if case.layer is None else None, case.series, value_of(case)].append(case)
    return {_row_name(alike): value for (_, _, value), alike in rows.items()}


def _row_name(cases):
    first = cases[0]
    if first.layer is None:
        return first.name
    return first.name.replace(f"layer {first.layer}", layers_text(case.layer for case in cases))


def outcomes(run):
    return _by_row(run.cases, lambda case: case.status)


def findings(run):
    """The ids of the failed cases' findings."""
    failed = [case for case in run.cases if case.failed]
    rows = _by_row(failed, lambda case: tuple(each.id for each in case.findings))
    return {name: list(ids) for name, ids in rows.items()}
