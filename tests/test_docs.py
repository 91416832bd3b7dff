import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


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


@pytest.mark.parametrize("page", ["trees.md", "kmeans.md", "als.md", "lda.md", "export.md"])
def test_a_pages_first_commands_run(pasted, page):
    assert pasted("sh", "-ec", blocks(ROOT / "docs" / page, "sh")[0])


@pytest.mark.parametrize("page", ["python.md", "programs.md"])
def test_a_pages_python_runs(tmp_path, page):
    script = "\n".join(blocks(ROOT / "docs" / page, "python"))
    (tmp_path / "page.py").write_text(script)
    assert subprocess.check_output([sys.executable, "page.py"], cwd=tmp_path)


def test_the_options_page_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_options.py"], text=True)
    assert made == (ROOT / "docs/options.md").read_text(), "run make docs"
