"""The generated reference is complete and up to date, and every page can be reached."""

import re
import tomllib

import pytest

from docs_site.reference import FOLDER, PAGES
from tests.support.paths import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_the_reference_says_what_the_source_says(name):
    page = PAGES[name]()
    assert page.text() == (FOLDER / name).read_text(encoding="utf-8"), "run `make docs`"
    assert page.undocumented == []


def test_the_site_and_the_readme_list_every_page():
    pages = {str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md")}
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    for listing in (str(navigation), (ROOT / "README.md").read_text()):
        assert set(re.findall(r"docs/[\w/-]+\.md", listing)) == pages
