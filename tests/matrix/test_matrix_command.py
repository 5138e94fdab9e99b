"""`ropecheck matrix`: its arguments, settings, files and gate."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ropecheck.run.matrix.file import read_matrix

from ropecheck import InputError

LOSES_THETA = """
    def port(q, k, positions, spec):
        return right(q, k, positions, spec.replace(theta=10_000))
"""
QUICK = ("--in-process", "--max-tokens", 8)


@pytest.fixture
def models(model):
    return model("plain"), model("long", rope_theta=500_000), model("short", rope_theta=100)


def cells(path):
    return json.loads(Path(path).read_text())["cells"]


def test_the_grid_and_every_report_name_the_fault(command, models, port_file):
    forms = ("--json", "m.json", "--junit", "m.xml", "--markdown", "m.md")
    done = command(
        "--model", *models[:2], "--port", "numpy", port_file(LOSES_THETA), *QUICK, *forms
    )
    assert done.exit_code == 1
    lines = done.stdout.splitlines()
    assert lines[0].split() == ["model", "numpy", "kernel.py"]
    assert lines[2].split()[-2:] == ["FAIL", "theta-default"]
    assert lines[-1].startswith("FAIL 2 models × 2 ports: 3 passed, 1 failed")
    *_, last = cells("m.json")
    assert (last["model"], last["port"], last["verdict"]) == ("long.json", "kernel.py", "fault")
    assert [finding["id"] for finding in last["findings"]] == ["theta-default"]
    assert last["rerun"].startswith("ropecheck run --model long.json")
    suites = ElementTree.parse("m.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("4", "1")
    assert (
        suites.find("testsuite[@name='kernel.py']/testcase[@name='long.json']/failure") is not None
    )
    assert "✗ theta-default" in Path("m.md").read_text("utf-8")


def test_users_text_stays_text(command, model):
    name = model("<b>[red]|`\x1b[2J")
    done = command("--model", name, *QUICK, "--markdown", "m.md", "--junit", "m.xml")
    assert r"<b>[red]|`\x1b[2J" in done.stdout
    assert r"`` <b>[red]\|`\x1b[2J.json ``" in Path("m.md").read_text("utf-8")
    assert ElementTree.parse("m.xml").find(".//testcase").get("name").startswith("<b>")


def test_shards_merge_into_the_whole(command, models):
    for index in (1, 2):
        command("--model", *models, *QUICK, "--shard", f"{index}/2", "--json", f"{index}.json")
    assert [len(cells(f"{index}.json")) for index in (1, 2)] == [2, 1]
    assert command("--merge", "2.json", "1.json", "--json", "whole.json").exit_code == 0
    assert [cell["model"] for cell in cells("whole.json")] == list(models)
    for files, message in [(["1.json"], "2/2 is missing"), (["1.json", "1.json"], "both shard")]:
        with pytest.raises(InputError, match=message):
            command("--merge", *files)
    with pytest.raises(InputError, match="only shard 1/2"):
        command("--model", *models, "--baseline", "1.json")


def test_the_baseline_catches_a_cell_that_is_gone_or_no_longer_checked(command, models, port_file):
    port = port_file("""
        def port(q, k, positions, spec):
            if os.path.exists("decline") and spec.theta == 100:
                raise ropecheck.Unsupported("not today")
            return right(q, k, positions, spec)
    """)
    common = ("--port", port, *QUICK)
    command("--model", *models, *common, "--json", "base.json")
    common += ("--baseline", "base.json")
    assert "no regression" in command("--model", *models, *common).stdout
    assert command("--model", *models, *common, "--shard", "1/2").exit_code == 0
    fewer = command("--model", *models[:2], *common)
    assert (fewer.exit_code, "Missing: short.json" in fewer.stdout) == (1, True)
    assert command("--model", *models[:2], *common, "--allow-missing").exit_code == 0
    with pytest.raises(InputError, match="made with contract rounding"):
        command("--model", *models, *common, "--contract", "budget")
    with pytest.raises(InputError, match="would overwrite the baseline"):
        command("--model", *models, *common, "--json", "base.json")
    Path("decline").touch()
    declined = command("--model", *models, *common)
    assert (declined.exit_code, "WORSE" in declined.stdout) == (1, True)


def test_the_settings_file_gives_each_port_its_own_settings(command, models, port_file):
    port_file(LOSES_THETA)
    port_file("def rotate(x, at, spec): return right(x, x.copy(), at, spec)[0]", "single.py")
    Path("ropecheck.toml").write_text("""
        max-tokens = 8
        in-process = true

        [matrix]
        models = ["plain.json", "long.json"]
        ports = ["kernel.py", {name = "one", port = "single.py:rotate", args = "x,positions,spec"}]

        [[matrix.known-failures]]
        port = "kernel.py"
        model = "long.json"
        reason = "theta is fixed"
    """)
    assert command("--json", "m.json").exit_code == 0
    assert [cell["status"] for cell in cells("m.json")] == ["pass", "pass", "xfail", "pass"]
    assert command("--port", "one", "--model", "short.json").exit_code == 0
    assert command("--port", "kernel.py", "--model", "short.json").exit_code == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("model = 'phi-2'", "unknown field `model`"),
        ("ports = [{name = 'a'}]", "needs a port"),
        ("ports = ['numpy', 'numpy']", "there twice"),
        ("ports = [{port = 'numpy', dtype = 'float16'}]", "not for one port alone"),
        ("ports = [{port = 'numpy', pyhton = 'x'}]", "did you mean python"),
        ("known-failures = [{reason = ' '}]", "needs a reason"),
    ],
)
def test_a_mistake_in_the_settings_is_named(command, table, message):
    Path("ropecheck.toml").write_text(f"[matrix]\n{table}")
    with pytest.raises(InputError, match=message):
        command("--model", "phi-2")


def test_no_report_replaces_a_model(command, models):
    with pytest.raises(InputError, match="would overwrite a model"):
        command("--model", ".", "--json", models[1])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["cells"].pop(), "do not fit"),
        (lambda file: file.update(passed=False), "does not follow"),
        (lambda file: file["cells"][0].update(run=None), "is damaged"),
        (lambda file: file.update(command="run"), "not of a matrix"),
        (lambda file: file.update(format_version=2), "reads format 1"),
    ],
)
def test_a_damaged_file_is_refused(command, models, edit, message):
    command("--model", models[0], *QUICK, "--json", "m.json")
    file = json.loads(Path("m.json").read_text())
    edit(file)
    Path("m.json").write_text(json.dumps(file))
    with pytest.raises(InputError, match=message):
        read_matrix("m.json")


@pytest.mark.integration
def test_a_cell_of_the_page_opens_its_report(command, model, port_file, tmp_path):
    import shutil

    from playwright.sync_api import expect, sync_playwright

    models = model("plain"), model("<img src=x>", rope_theta=500_000)
    command("--model", *models, "--port", port_file(LOSES_THETA), *QUICK, "--html", "m.html")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.goto((tmp_path / "m.html").as_uri())
        assert page.locator("#grid tbody th").all_inner_texts() == list(models)
        report = page.frame_locator("#report iframe")
        page.locator("#grid td.fail a").click()
        expect(report.locator("header")).to_contain_text("<img src=x>.json")
        expect(report.locator("html.live")).to_be_attached()
        report.locator("#verdict .finding a").click()
        expect(report.locator(".plot svg").first).to_be_attached(timeout=30_000)
        page.get_by_text("Back to the grid").click()
        page.locator("#grid td.pass a").click()
        expect(report.locator("h1")).to_contain_text("PASS")
    assert not problems
