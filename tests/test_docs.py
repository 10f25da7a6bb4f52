"""The manual's examples, run as a reader would: page after page, in one folder."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import bellflow
from bellflow.cli import main

ROOT = Path(__file__).parents[1]
FIRST = [ROOT / "README.md", ROOT / "docs" / "environments.md"]
PAGES = [*FIRST, *sorted(set((ROOT / "docs").glob("*.md")) - {*FIRST, ROOT / "docs" / "benchmarks.md"})]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reader")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    names = {"bellflow": bellflow}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "sh":
            for command in re.split(r"&&|\n", code.replace("\\\n", "").strip()):
                program, *arguments = shlex.split(command, comments=True)
                assert program in ("pip", "pytest") or (program == "bellflow" and main(arguments) == 0), command
        elif named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        else:
            Path("example.py").write_text(code)
            names = runpy.run_path("example.py", names)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs" / "benchmarks.md"], ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
