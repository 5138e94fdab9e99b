import numpy as np
import pytest

from ropecheck.oracle import exact_rotation, frequencies


@pytest.fixture
def agrees():
    """Whether `after` is `before`, `[tokens, heads, head_dim]`, turned as the spec says."""

    def agrees(spec, before, after, positions):
        before, after = np.asarray(before, np.float32), np.asarray(after, np.float32)
        exact = exact_rotation(spec, np.ascontiguousarray(before), positions)
        # float32 angles lose about 1e-7 of the largest position.
        tolerance = (2e-6 + 3e-7 * np.abs(positions).max()) * np.abs(before).max()
        assert np.abs(exact - before).max() > 1000 * tolerance, "these tokens hardly turn"
        fastest = max(frequencies(spec).max(), 1)  # Only LTX-Video has frequencies above 1.
        return np.allclose(after, exact, rtol=0, atol=tolerance * fastest)

    return agrees
