import json
import re

import matplotlib.pyplot as plt
import pytest

import jaxpde as jp
from tests.support.paths import TOP

PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


@pytest.mark.parametrize("notebook", sorted((TOP / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_on_small_settings(notebook, tmp_path, monkeypatch, request):
    cells = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"]
    code = "\n".join("".join(cell["source"]) for cell in cells)
    if "datasets.fetch" in code:
        monkeypatch.setenv("JAXPDE_DATA", str(request.getfixturevalue("data")))
    monkeypatch.chdir(tmp_path)
    exec(code.replace("SMALL = False", "SMALL = True"), names := {})
    assert names["SMALL"] and plt.get_fignums()
    plt.close("all")


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (TOP / "docs" / "api.md").read_text()))
    assert set(jp.__all__) <= listed


def test_the_table_of_the_papers_names_real_files():
    for name in re.findall(r"`([\w/]+\.py)`", (TOP / "docs" / "papers.md").read_text()):
        assert (TOP / "jaxpde" / name).exists() or (TOP / name).exists(), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not heading or f"# {heading}\n".replace("-", " ") in target.read_text().lower().replace("-", " ")
