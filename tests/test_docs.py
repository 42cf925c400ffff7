"""Every example in the README and the docs runs, and every link between them leads somewhere.

A page's ```python blocks share one namespace, and run in order with the `$ ` lines of its ```console blocks, in an
empty folder that holds a copy of samples/. A block after `<!-- not run -->` is only compiled.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import missing, need_module

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNNER = """
import subprocess, sys
namespace = {{"__name__": "__main__"}}
for language, source in {blocks!r}:
    if language == "python":
        exec(compile(source, source, "exec"), namespace)
    else:
        subprocess.run(["bash", "-o", "pipefail", "-c", source], check=True)
"""


def runnable_blocks(page):
    for is_skipped, language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            compile(text, str(page), "exec")
            yield from [] if is_skipped else [(language, text)]
        elif language == "console" and not is_skipped:
            yield from ((language, line[2:]) for line in text.replace("\\\n", "").splitlines() if line.startswith("$ "))


@pytest.mark.parametrize("page", [page for page in PAGES if any(runnable_blocks(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    if "--chat" in "".join(source for _, source in runnable_blocks(page)):
        need_module("transformers")
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    (tmp_path / "examples.py").write_text(RUNNER.format(blocks=list(runnable_blocks(page))))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "examples.py"], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    if absent := re.search(
        r"No module named '(torch|ray|duckdb|polars|PIL|cykooz_resizer|simplejpeg|soundfile|soxr)'", result.stderr
    ):
        missing(f"the module {absent[1]}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
