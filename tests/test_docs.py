import re
from pathlib import Path

import pytest

from recbole_cdsr.config.settings import RunSettings, setting_names
from recbole_cdsr.model.registry import MODELS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]}


def test_every_setting_is_documented():
    text = "\n".join(PAGES.values())
    names = {name for schema in [RunSettings, *(m.Settings for m in MODELS.values())] for name in setting_names(schema)}
    assert [name for name in names if not re.search(rf"[`.]{name.split('.')[-1]}[`.]", text)] == []


def test_the_guide_shows_the_tested_example():
    example = (ROOT / "examples" / "recency_model.py").read_text()
    assert example in PAGES[ROOT / "docs" / "add-a-model.md"] and len(example.splitlines()) < 60


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", PAGES[target])
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
