"""Every Python snippet in the docs runs against the built wheels. A page's snippets run in order, in one folder."""

import re
import shlex

import pytest
import typer

from integration.environments import PAGES, ROOT, SMALL, Environment, requirements, snippets
from lidar_models.cli import app

SPCONV = ROOT / "docs/spconv.md"
RUN_ALONE = {SPCONV, *(ROOT / "packages" / name / "README.md" for name in SMALL)}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if snippets(page, "python") and page not in RUN_ALONE],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_python_snippets(page, from_wheels, tmp_path):
    from_wheels.run("python", "-c", "\n".join(snippets(page, "python")), cwd=tmp_path)


def test_the_spconv_page_needs_only_linkconv_and_spconv(wheels, tmp_path):
    pytest.importorskip("spconv")
    environment = Environment(tmp_path / "venv", [*requirements("linkconv"), "spconv"])
    environment.install(wheels["linkconv"])
    environment.run("python", "-c", "\n".join(snippets(SPCONV, "python")), cwd=tmp_path)


def test_commands_in_the_docs_parse():
    group = typer.main.get_command(app)
    lines = [line for page in PAGES for block in snippets(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lidar-models ")]
    assert {name for name, *_ in commands} >= set(group.commands) - {"demo"}
    for name, *arguments in commands:
        group.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_hybrid_takes_under_60_lines():
    assert len(snippets(ROOT / "docs/composing.md", "python")[0].splitlines()) < 60
