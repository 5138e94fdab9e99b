import gc
import tracemalloc

import numpy as np

import rope_ports
import ropecheck


def slightly_off(q, k, positions, spec):
    return tuple(np.nextafter(x, np.inf) for x in rope_ports.port(q, k, positions, spec))


def test_a_finished_run_keeps_no_tensors_even_without_the_garbage_collector():
    """A matrix makes hundreds of runs. The advice makes this one read its archive."""
    options = {"model": "llama-3.1-8b", "select": "first-257", "contract": "ulp:0"}
    ropecheck.check(slightly_off, **options)
    gc.disable()
    tracemalloc.start()
    try:
        run = ropecheck.check(slightly_off, **options)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert run.advice is not None
    assert kept < run.cases[0].elements * 4 / 2
