"""Remake docs/report.png from a run of a port that leaves out Llama 3's frequency scaling.

    python benchmarks/screenshot.py

It needs playwright, and chromium on PATH.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"
PORT = """
import rope_ports

def rope(q, k, positions, spec):
    return rope_ports.port(q, k, positions, spec.replace(scaling=None))
"""
COMMAND = "run --model llama-3.1-8b --port kernel.py:rope --html report.html"
CASE = "edges"
WIDTH = 1100


def write_report(folder: Path) -> Path:
    (folder / "kernel.py").write_text(PORT)
    done = subprocess.run([sys.executable, "-m", "ropecheck", *COMMAND.split()], cwd=folder)
    if done.returncode != 1:
        sys.exit(f"the port should fail with status 1, not {done.returncode}")
    return folder / "report.html"


def photograph(report: Path) -> None:
    """From the top of the page to the end of one case's charts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000})
        page.set_default_timeout(120_000)
        page.goto(report.as_uri())
        page.get_by_role("searchbox").fill(CASE)
        page.get_by_role("button", name=CASE, exact=True).click()
        page.locator(".panel [data-drawn]").nth(3).wait_for()
        charts = page.locator(".panel .charts").bounding_box()
        height = charts["y"] + charts["height"] + 8
        page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        photograph(write_report(Path(scratch)))
