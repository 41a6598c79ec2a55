"""Writes a folder in GAIA's layout as tasks, one JSON object a line.

    python examples/gaia/tasks.py FOLDER > tasks.jsonl

FOLDER holds the attachments and metadata.jsonl (task_id, Question, Level, Final answer, file_name).
"""

import argparse
import json
from pathlib import Path


def as_task(row: dict, folder: Path) -> dict:
    task = {"id": row["task_id"], "prompt": row["Question"], "target": row["Final answer"], "level": row["Level"]}
    return task | {"files": [str(folder.resolve() / row["file_name"])]} if row["file_name"] else task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    path, tasks = folder / "metadata.jsonl", []
    if not path.is_file():
        parser.error(f"there is no {path}")
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            tasks += [as_task(json.loads(line), folder)] if line.strip() else []
        except KeyError as error:
            parser.error(f"{path}, line {number}: {error} is missing")
        except (ValueError, TypeError) as error:
            parser.error(f"{path}, line {number}: it is not a question as a JSON object in UTF-8: {error}")
    for task in tasks:
        print(json.dumps(task))


if __name__ == "__main__":
    main()
