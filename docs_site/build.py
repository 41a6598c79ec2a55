"""`python -m docs_site.build` builds the manual as a site in build/site, or fails on a bad link."""

import shutil
import subprocess
import sys

from docs_site.source import ROOT

# The pages link to these as they lie in the repository, so the site keeps that layout.
PARTS = ("README.md", "CHANGELOG.md", "LICENSE", "docs", "examples")
STAGE = ROOT / "build" / "pages"


def main() -> int:
    shutil.rmtree(STAGE, ignore_errors=True)
    for name in _files():
        (STAGE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, STAGE / name)
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    status = subprocess.run(command, cwd=ROOT).returncode
    if status == 0:
        print("To read it: python3 -m http.server --bind 127.0.0.1 --directory build/site")
    return status


def _files() -> list[str]:
    """Without what git ignores, such as the runs that an example has left."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *PARTS]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


if __name__ == "__main__":
    sys.exit(main())
