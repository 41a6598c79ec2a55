"""Writes tau-bench's tasks, one JSON object a line.

    python examples/tau_bench/tasks.py DATA --user-model MODEL > tasks.jsonl

DATA holds airline/ and retail/, each with these files. Every worker must be able to read them.

    db.json.gz  One object, with each of upstream's data files under its name, such as "users".
    policy.md   Upstream's wiki.md, which is the system prompt.
    tools.json  A list of the tools' definitions, in the shape of Chat Completions.
    tasks.json  A list of the test tasks, with task_id, instruction, actions (each with name and
                kwargs) and outputs.
"""

import argparse
import contextlib
import json
from pathlib import Path

DOMAINS = ("airline", "retail")
FILES = ("db.json.gz", "policy.md", "tools.json", "tasks.json")


def read_tasks(data: Path, domain: str, user_model: str | None = None) -> list[dict]:
    folder = (data / domain).resolve()
    for name in FILES:
        if not (folder / name).is_file():
            raise FileNotFoundError(f"there is no {folder / name}")
    return [
        {
            "id": f"{domain}-{task['task_id']}",
            "domain": domain,
            "folder": str(folder),
            "script": {"user": {"goal": task["instruction"], "model": user_model}},
            "target": {"actions": task["actions"], "outputs": task["outputs"]},
        }
        for task in json.loads((folder / "tasks.json").read_bytes())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--domain", choices=DOMAINS, help="by default, both")
    parser.add_argument("--user-model", help="plays the customer; by default, the agent's model")
    options = parser.parse_args()
    tasks = []
    for domain in [options.domain] if options.domain else DOMAINS:
        try:
            tasks += read_tasks(options.data, domain, options.user_model)
        except OSError as error:
            parser.error(str(error))
        except (ValueError, KeyError, TypeError) as error:
            path = options.data / domain / "tasks.json"
            parser.error(f"{path} is not a list of tau-bench's tasks: {error!r}")
    for task in tasks:
        print(json.dumps(task))


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):  # as after `| head`
        main()
