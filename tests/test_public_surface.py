"""A program written against a release keeps working in every later one."""

import re
from pathlib import Path

import pytest
from public_surface import broken, missing, recorded, surface

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


def test_no_released_name_signature_default_or_flag_has_changed(today):
    assert len(recorded()) > 100
    assert broken(today) == []


def test_nothing_becomes_public_by_accident(today):
    assert missing(today, among=recorded()) == [], "make it private, or run: python tests/public_surface.py"


def test_all_that_is_public_in_python_is_documented(today):
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    flags = {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", text)}  # an option has its flag's name
    words = {*re.findall(r"\w+", text), *flags}
    undocumented = [
        f"{owner} -> {item}"
        for owner, items in today.items()
        for item in items
        if " " not in owner and (name := re.match(r"(?!is:|async$)[A-Za-z]\w*", item)) and name[0] not in words
    ]
    assert undocumented == []
