"""The positions that an engine gives by itself, in each way of feeding it a sequence.

Past layer 0, a token of a sequence has only roughly the input of a lone one. That is too rough to
judge each element by, but enough to tell one position from the next.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from ropecheck.audit.engine import Reading, joined, taken
from ropecheck.audit.expectation import Expectation
from ropecheck.audit.layers import Judged, judge_layers
from ropecheck.audit.plan import Call, Feeding
from ropecheck.audit.results import checked
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis, on_every_axis
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.profile import ROUNDED
from ropecheck.judge.verdict import reference_outputs
from ropecheck.results import Finding
from ropecheck.run.builder import Record, RunBuilder

# Where a token of so short a sequence may have been put by mistake.
_CANDIDATES = np.arange(-16, 33)
# A key shows a position if it lies less than this share of the way from that one's to any other's.
# Most noise is at right angles to that way, and so does not count.
_NEAR = 0.25
# A key is misplaced only if it is this many times further from where it is due.
_CLEARLY_FURTHER = 2


def judge_feeding(
    builder: RunBuilder,
    expectation: Expectation,
    feeding: Feeding,
    sequence: Reading,
    lone: Reading,
    lone_call: Call,
) -> Iterator[Judged]:
    """The layers of `lone`, whose first token is at position 0 and shows each layer's input.

    The sequence's own first token would not do: it may be the one that is misplaced.
    """
    due = list(range(feeding.tokens.start, feeding.tokens.stop))
    reading = joined([taken(lone, slice(1)), taken(sequence, feeding.tokens)])
    call = Call(np.array([0, *due], np.int64), lone_call.seq_len, label=feeding.name)
    for judged in judge_layers(builder, expectation, reading, call):
        result = judged.record.result
        judged = judged._replace(place=judged.place._replace(layer_type=None))
        is_settled = judged.is_right and not result.unchecked
        found = None if is_settled or not judged.sighting else _locate(judged.sighting.observation)
        if found is None:
            yield judged
        elif found != due and judged.has_fault:
            findings = (_misplaced(feeding, found, due),)
            yield judged.with_result(msgspec.structs.replace(result, findings=findings))
        elif judged.has_fault:
            yield judged
        else:
            finding = None if found == due else _misplaced(feeding, found, due)
            located = checked(result.name, "Each token's position, as its key shows it.", finding)
            yield Judged(judged.place, Record(located))


def _misplaced(feeding: Feeding, found: list[int], due: list[int]) -> Finding:
    got, right = (", ".join(map(str, each)) for each in (found, due))
    return Finding(
        id="own-positions",
        message=f"puts the tokens of {feeding.phrase} at the positions {got}, not {right}",
        fix=feeding.fix,
    )


def _locate(seen: Observation) -> list[int] | None:
    """The position of each token but the first, if every one is clear."""
    everywhere = Observation(
        spec=seen.spec,
        positions=on_every_axis(_CANDIDATES, seen.spec),
        before={"k": np.repeat(seen.before["k"][:1], len(_CANDIDATES), axis=0)},
    )
    candidates, keys = _flat(reference_outputs(everywhere, ROUNDED)["k"]), _flat(seen.after["k"])
    found = []
    for key, due in zip(keys[1:], first_axis(seen.positions)[1:], strict=True):
        distances = np.linalg.norm(candidates - key, axis=1)
        best = int(distances.argmin())
        ways = np.delete(candidates, best, axis=0) - candidates[best]
        is_clear = np.all(ways @ (key - candidates[best]) < _NEAR * np.square(ways).sum(axis=1))
        is_far = distances[due == _CANDIDATES][0] > _CLEARLY_FURTHER * distances[best]
        if not is_clear or (_CANDIDATES[best] != due and not is_far):
            return None
        found.append(int(_CANDIDATES[best]))
    return found


def _flat(keys: Array) -> Floats:
    return keys.reshape(len(keys), -1).astype(np.float64)
