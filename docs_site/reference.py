"""`python -m docs_site.reference` writes docs/reference."""

import sys

from docs_site.command_reference import CommandPage
from docs_site.python_reference import PythonPage
from docs_site.source import ROOT
from docs_site.toolkit_reference import ToolkitPage

FOLDER = ROOT / "docs" / "reference"
PAGES = {"python.md": PythonPage, "commands.md": CommandPage, "toolkits.md": ToolkitPage}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, kind in PAGES.items():
        page = kind()
        (FOLDER / name).write_text(page.text(), encoding="utf-8")
        for path in dict.fromkeys(page.undocumented):
            print(f"{path} has no docstring", file=sys.stderr)


if __name__ == "__main__":
    main()
