import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from aangel.cli.parser import parse
from tests.support import ROOT

PAGES = sorted(
    page.name
    for page in (ROOT / "docs").glob("*.md")
    if re.search("```(sh|python)", page.read_text())
)
NEED_HOSTS = ["clusters.md", "engines.md"]  # The Python of the second runs in tests/engines.


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.fixture
def pasted(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return lambda *script: subprocess.check_output(script, cwd=tmp_path, env=environment)


def test_the_readme_runs_as_pasted(pasted):
    _install, commands, *_ = blocks(ROOT / "README.md", "sh")
    assert pasted("sh", "-ec", commands)
    assert pasted(sys.executable, "-c", blocks(ROOT / "README.md", "python")[0])


@pytest.mark.parametrize("page", [page for page in PAGES if page not in NEED_HOSTS])
def test_a_pages_snippets_run(pasted, tmp_path, page):
    pasted("sh", "-ec", "".join(blocks(ROOT / "docs" / page, "sh")))
    if script := "\n".join(blocks(ROOT / "docs" / page, "python")):
        (tmp_path / "page.py").write_text(script)
        assert pasted(sys.executable, "page.py")


@pytest.mark.parametrize("page", NEED_HOSTS)
def test_commands_that_need_other_hosts_parse(page):
    lines = "".join(blocks(ROOT / "docs" / page, "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("aangel ")]
    assert commands and all(parse(words[1:]).command for words in commands)


def test_links_lead_to_files_and_headings():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page}: {link}"


def test_the_options_page_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_options.py"], text=True)
    assert made == (ROOT / "docs/options.md").read_text(), "run make docs"
