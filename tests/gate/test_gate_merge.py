import msgspec
import pytest

import ropecheck
from rope_ports import port
from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.results import Advice, Report, Shard
from ropecheck.results.merge import merge_reports


def merge_shards(labelled):
    return merge_reports([(label, Report.of(run)) for label, run in labelled]).run


@pytest.fixture
def shards(make_run, make_case):
    def cut(*parts, **fields):
        """Each part is a list of cases, or a string with a letter for each passing case."""
        parts = [[make_case(c) if isinstance(c, str) else c for c in part] for part in parts]
        runs = []
        for index, mine in enumerate(parts, 1):
            elsewhere = tuple(case.id for part in parts if part is not mine for case in part)
            shard = Shard(index=index, count=len(parts), elsewhere=elsewhere)
            runs.append((f"{index}.json", make_run(*mine, shard=shard, **fields)))
        return runs

    return cut


def changed(labelled, **fields):
    return labelled[0], msgspec.structs.replace(labelled[1], **fields)


def test_real_shards_merge_into_the_whole_run_in_its_order():
    whole = ropecheck.check(port, select="n")
    parts = [(str(i), ropecheck.check(port, select="n", shard=f"{i}/3")) for i in (3, 1, 2)]
    merged = merge_shards(parts)
    assert any("@" in case.name for case in whole.cases)
    own = {name: getattr(whole, name) for name in ("started", "seconds", "rerun")}
    assert merged.replace(**own) == whole


def test_an_empty_shard_is_fine_but_not_all_of_them(shards):
    assert merge_shards(shards("a", "")).exit_status == 0
    assert merge_shards(shards("", "")).exit_status == 2


def test_one_failing_shard_fails_the_run(shards, make_case):
    merged = merge_shards(shards("a", [make_case("b", 9, "fail")]))
    assert (merged.exit_status, merged.max_ulp) == (1, 9)


def test_a_missing_or_repeated_shard_is_named(shards):
    one, two, three = shards("a", "b", "c")
    with pytest.raises(InputError, match="shard 2/3 is missing"):
        merge_shards([one, three])
    with pytest.raises(InputError, match="shards 1/3, 3/3 are missing"):
        merge_shards([two])
    with pytest.raises(InputError, match=r"copy: shard 2/3 is repeated; 2\.json"):
        merge_shards([one, two, ("copy", two[1])])


def test_a_foreign_shard_is_named(shards):
    one, two = shards("a", "b", commit="a")
    foreign = {
        "contract ulp:8": shards("a", "b", contract="ulp:8")[1],
        "port other": changed(two, port="other"),
        "reference libm": changed(two, reference="libm"),
        "revision 1": changed(two, revision=1),
        "commit b, not a": changed(two, commit="b"),
        "shard count 3": shards("a", "b", "")[1],
        "other cases": shards("a", "c")[1],
        "only one of the two": (two[0], ropecheck.compare_runs(two[1], merge_shards([one, two]))),
        "ended in an error: no port": changed(two, error="no port"),
        "a whole run": changed(two, shard=None),
        "different ways": shards("b", "a")[1],
    }
    for cause, other in foreign.items():
        with pytest.raises(InputError, match=rf"2\.json: .*{cause}"):
            merge_shards([one, other])


def test_advice_survives_only_if_every_shard_gives_it(shards, make_case):
    def advice(flags, explanation):
        contract = Contract.parse("budget")
        return Advice(contract=contract, reference="rounded", flags=flags, explanation=explanation)

    rounding = [[make_case(name, 9, "fail", verdict="rounding")] for name in "ab"]
    one, two, empty = shards(*rounding, "")
    one = changed(one, advice=advice("--x", "It holds. It holds more too."))
    agreed = merge_shards([one, changed(two, advice=advice("--x", "It holds.")), empty])
    assert agreed.advice == advice("--x", "The port holds budget with these flags.")
    passing = shards(rounding[0], "b", "")[1]
    for other in (changed(two, advice=advice("--y", "It holds.")), passing):
        merged = merge_shards([one, other, empty])
        assert merged.advice is None
        assert "without --shard" in merged.notes[0]


def test_a_gate_that_failed_in_the_shards_stays_failed(shards, make_run, make_case):
    baseline = make_run(*map(make_case, "abc"))
    parts = shards("a", [make_case("b", 1)])
    merged = merge_shards([(label, ropecheck.compare_runs(run, baseline)) for label, run in parts])
    assert merged == ropecheck.compare_runs(merge_shards(parts), baseline)
    assert [change.kind for change in merged.comparison.changes] == ["worse", "missing"]
    assert merged.exit_status == 1


def test_shards_merge_although_the_port_s_signature_cuts_their_cases():
    """A port that takes one token and no spec gets only some tokens of a dynamic NTK case."""
    options = {"model": "internvl3-2b", "args": "x,pos", "select": "edges", "diagnose": False}
    shards = [ropecheck.check(lambda x, pos: x, shard=f"{i}/2", **options) for i in (1, 2)]
    whole = ropecheck.check(port, model="internvl3-2b", select="edges")
    merged = ropecheck.merge_runs(shards)
    assert [case.id for case in merged.cases] == [case.id for case in whole.cases]
    assert merged.cases[0].elements < whole.cases[0].elements
