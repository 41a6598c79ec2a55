"""Writes BFCL's questions as tasks, one JSON object a line.

    python examples/bfcl/tasks.py DATA > tasks.jsonl
    python examples/bfcl/tasks.py --multi-turn > tasks.jsonl

DATA holds BFCL_v4_<category>.json and possible_answer/, as bfcl_eval/data does. Without it, the
data is that of the installed bfcl-eval.

BFCL's types dict, float, tuple and any become JSON Schema's.
"""

import argparse
import contextlib
import importlib.resources
import itertools
import json
import random
from pathlib import Path

CATEGORIES = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "live_simple",
    "irrelevance",
)
MULTI_TURN = (
    "multi_turn_base",
    "multi_turn_miss_func",
    "multi_turn_miss_param",
    "multi_turn_long_context",
)
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def json_schema(schema: dict) -> dict:
    """BFCL names its types as Python does."""
    converted = schema | {"type": JSON_TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        converted["properties"] = {
            name: json_schema(inner) for name, inner in schema["properties"].items()
        }
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    return converted


def rows(path: Path) -> list[dict]:
    found = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            found += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise ValueError(f"{path}, line {number}: it is not a JSON object in UTF-8") from None
    if not found:
        raise ValueError(f"{path} is empty")
    return found


def read_tasks(data: Path, category: str) -> list[dict]:
    name = f"BFCL_v4_{category}.json"
    questions = rows(data / name)
    if category == "irrelevance":
        targets = {question["id"]: [] for question in questions}
    else:
        targets = {
            answer["id"]: answer["ground_truth"] for answer in rows(data / "possible_answer" / name)
        }
    return [
        {
            "id": question["id"],
            "category": category,
            "messages": question["question"][0],
            # A definition without a function is offered and never run.
            "tools": [
                tool | {"parameters": json_schema(tool["parameters"])}
                for tool in question["function"]
            ],
            "target": targets[question["id"]],
        }
        for question in questions
    ]


def read_multi_turn_tasks(data: Path, category: str) -> list[dict]:
    """For the environment in multi_turn.py."""
    from bfcl_eval.constants.executable_backend_config import MULTI_TURN_FUNC_DOC_FILE_MAPPING

    name = f"BFCL_v4_{category}.json"
    targets = {row["id"]: row["ground_truth"] for row in rows(data / "possible_answer" / name)}
    tasks = []
    for question in rows(data / name):
        files = [MULTI_TURN_FUNC_DOC_FILE_MAPPING[kind] for kind in question["involved_classes"]]
        functions = [row for file in files for row in rows(data / "multi_turn_func_doc" / file)]
        turns = turns_of(question, functions)
        tasks.append(
            {
                "id": question["id"],
                "category": category,
                "prompt": turns[0]["message"],
                "turns": turns,
                "classes": question["involved_classes"],
                "initial_config": question["initial_config"],
                "target": targets[question["id"]],
            }
        )
    return tasks


def turns_of(question: dict, functions: list[dict]) -> list[dict]:
    """Each message of the user's, with the functions that are first offered then."""
    from bfcl_eval.constants.default_prompts import DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC

    turns = []
    for messages in question["question"]:
        text = "\n\n".join(message["content"] for message in messages)
        text = text or DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
        turns.append({"message": text, "functions": []})
    held_back = question.get("missed_function", {})
    first_turn = {name: int(turn) for turn, names in held_back.items() for name in names}
    for function in functions:
        definition = {key: function[key] for key in ("name", "description")}
        definition["parameters"] = json_schema(function["parameters"])
        turns[first_turn.get(function["name"], 0)]["functions"].append(definition)
    return turns


def sample(groups: list[list[dict]], size: int, seed: int) -> list[dict]:
    """Draws from each group in turn."""
    chance = random.Random(seed)
    rounds = itertools.zip_longest(*(chance.sample(group, len(group)) for group in groups))
    return [task for drawn in rounds for task in drawn if task][:size]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--multi-turn", action="store_true", help="the multi-turn categories")
    parser.add_argument("--category", action="append", help="repeatable; by default, all")
    parser.add_argument(
        "--sample", type=int, help="take this many, spread evenly over the categories"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sample")
    options = parser.parse_args()
    if options.sample is not None and options.sample < 1:
        parser.error("--sample must be 1 or more")
    known = MULTI_TURN if options.multi_turn else CATEGORIES
    categories = dict.fromkeys(options.category or known)
    if not set(categories) <= set(known):
        parser.error(
            f"--category is one of {', '.join(CATEGORIES)}, "
            f"or with --multi-turn one of {', '.join(MULTI_TURN)}"
        )
    read = read_multi_turn_tasks if options.multi_turn else read_tasks
    try:
        options.data = options.data or importlib.resources.files("bfcl_eval") / "data"
        groups = [read(options.data, category) for category in categories]
    except ModuleNotFoundError:
        parser.error("this needs BFCL's package: pip install --no-deps bfcl-eval mpmath")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    except KeyError as error:
        parser.error(f"{options.data} does not have BFCL's layout: {error} is missing")
    except (TypeError, IndexError) as error:
        parser.error(f"{options.data} does not have BFCL's layout: {error}")
    for task in (
        sample(groups, options.sample, options.seed) if options.sample else itertools.chain(*groups)
    ):
        print(json.dumps(task))


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):  # as after `| head`
        main()
