"""docs/store.md describes the format as it is."""

import re
import typing

import apsw
import msgspec

from agent_runtime.episodes.steps import Step
from agent_runtime.store import schema
from tests.support.paths import ROOT


def described(heading):
    """The names in each row's second cell, by those in its first."""
    section = (ROOT / "docs/store.md").read_text().partition(f"\n### {heading}\n")[2]
    rows = re.findall(r"^\| (`.*?)\|(.*?)\|", section.partition("\n#")[0], re.MULTILINE)
    return {name: quoted(fields) for names, fields in rows for name in quoted(names)}


def quoted(cell):
    return re.findall("`(.*?)`", cell)


def test_tables():
    database = apsw.Connection(":memory:")
    tables = {}
    for name, columns in schema.TABLES.items():
        database.execute(f"CREATE TABLE {name} {columns}")
        tables[name] = [row[1] for row in database.execute(f"PRAGMA table_info({name})")]
    database.close()
    assert described("Tables") == tables


def test_steps():
    kinds = typing.get_args(Step)
    steps = {kind.__struct_config__.tag: list(kind.__struct_encode_fields__) for kind in kinds}
    assert described("Steps") == steps


def test_parts_of_steps():
    found = {}

    def visit(kind):
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct) and kind not in found:
            found[kind] = list(kind.__struct_encode_fields__)
            for field in msgspec.structs.fields(kind):
                visit(field.type)
        for argument in typing.get_args(kind):
            visit(argument)

    visit(Step)
    parts = found.keys() - set(typing.get_args(Step))
    assert described("Parts of steps") == {kind.__name__: found[kind] for kind in parts}


def test_settings():
    source = "".join(path.read_text() for path in (ROOT / "agent_runtime").rglob("*.py"))
    used = set(re.findall(r'\b(?:set_)?setting\("(\w+)"', source))
    with_built_names = {"jsonl:PATH", "highest_of_steps", "highest_of_episodes"}
    assert described("Settings").keys() == used | with_built_names
