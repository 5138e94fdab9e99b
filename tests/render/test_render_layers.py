"""An audit has a result for each layer. Reports show like layers as one row."""

import pytest

from ropecheck.core.layer_ranges import layers_text
from ropecheck.render.rows import rows_of
from ropecheck.results import Finding
from ropecheck.results.gate.api import run_trend


@pytest.mark.parametrize(
    ("layers", "text"),
    [
        ([3], "layer 3"),
        ([6, 0, 1, 2], "layers 0-2, 6"),
        (range(5, 48, 6), "layers 5, 11, 17, 23, 29, 35, 41, 47"),
    ],
)
def test_no_layer_is_left_out_of_a_name(layers, text):
    assert layers_text(layers) == text


@pytest.fixture
def audit(make_run, make_case):
    """An audit of 48 layers in prefill and in decoding. Those in `wrong` fail in decoding."""

    def make(wrong=(), **fields):
        def result(series, layer):
            fails = series == "decoding" and layer in wrong
            figures = (10 + layer, "fail") if fails else (0.5, "pass")
            return make_case(f"{series}: layer {layer}", *figures, layer=layer, series=series)

        cases = [result(series, layer) for series in ("prefill", "decoding") for layer in range(48)]
        return make_run(*cases, command="audit", contract="rounding", **fields)

    return make


def test_like_layers_share_a_row_that_has_the_worst_figures_and_the_sum_of_the_counts(audit):
    rows = {row.case.name: row.case for row in rows_of(audit(wrong=(5, 6, 47)))}
    assert list(rows) == [
        "prefill: layers 0-47",
        "decoding: layers 0-4, 7-46",
        "decoding: layers 5-6, 47",
    ]
    wrong = rows["decoding: layers 5-6, 47"]
    assert (wrong.layer, wrong.score, wrong.over, wrong.elements) == (47, 57, 3, 24)


def test_layers_with_different_findings_or_reasons_keep_their_own_rows(make_run, make_case):
    def wrong(layer, theta):
        findings = (Finding(id="theta", message=f"uses theta {theta}"),)
        return make_case(f"layer {layer}", 9, "fail", layer=layer, findings=findings)

    skips = [make_case(f"layer {n}", status="skip", layer=n, reason=str(n)) for n in (3, 4)]
    rows = rows_of(make_run(wrong(0, 10), wrong(1, 20), wrong(2, 10), *skips))
    assert [row.case.name for row in rows] == ["layers 0, 2", "layer 1", "layer 3", "layer 4"]


def test_every_format_names_all_wrong_layers_and_counts_each(audit, run_as_text):
    text = run_as_text(audit(wrong=range(5, 48, 6)))
    assert "decoding: layers 5, 11, 17, 23, 29, 35, 41, 47" in text
    assert "96 checks: 88 passed, 8 failed" in text
    assert "decoding: layer 11" not in text


def test_changes_are_grouped_too(audit, compared, changes_as_text):
    text = changes_as_text(compared(audit(wrong=(1, 2, 3, 8, 9)), audit(wrong=(1, 2, 3, 4, 5))))
    assert "2 newly failing, 2 better, 92 unchanged" in text
    assert "decoding: layers 8-9" in text
    assert "decoding: layers 4-5" in text


def test_a_trend_is_grouped_too(audit, changes_as_text):
    later = audit(wrong=(8, 9), started="2026-01-02T00:00:00+00:00")
    latest = audit(started="2026-01-03T00:00:00+00:00")
    text = changes_as_text(*run_trend([audit(), later, latest]))
    assert "2 checks got worse, of which 2 recovered" in text
    assert "decoding: layers 8-9" in text
