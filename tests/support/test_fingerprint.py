import asyncio
import dataclasses
import functools
import importlib
import inspect
import os
import subprocess
import sys
import textwrap

import msgspec
import numpy as np
import pytest

from agent_runtime.support.fingerprint import fingerprint
from agent_runtime.support.working_state import WorkingState

IMPORTS = """
import asyncio, collections, dataclasses, enum, functools, heapq, os, re, sqlite3, threading, types
from pathlib import Path
from agent_runtime import tool
"""


def defined(source, **variables):
    """The variables of a program that has no file, as in a notebook."""
    namespace = {"__name__": "__main__", **variables}
    exec(IMPORTS + textwrap.dedent(source), namespace)
    return namespace


def digest(source, **variables):
    return fingerprint(defined(source, **variables)["f"])


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return x * ?",
        "def f(x): return [lambda: y + ? for y in x]",
        "def f(x, by=?): return x * by",
        "def f(x, *, by=?): return x * by",
        "def f(x): return x in {'a', '?'}",
        "def f(x):\n try: return g(x)\n except KeyError: return ?",
        "def g(x): return ?\ndef h(x): return g(x) or f(x)\ndef f(x): return h(x)",
        "LIMIT = ?\ndef f(x): return x > LIMIT",
        "T = {'a': [{'b': ?}]}\ndef f(x): return T[x]",
        "T = {'a': ?}\ndef f(x):\n mine = dict(T)\n mine[x] = 0\n return mine",
        "T = [?]\ndef f(x):\n out = []\n out.append(T)\n out.extend(T)\n return out",
        "T = {'a': ?}\ndef f(x):\n out = {}\n out[x] = T[x]\n return out",
        "T = {'limit': ?, 'n': 0}\ndef f(x):\n T['n'] += 1\n return T['limit']",
        "T = {}\ndef load(): T['a'] = ?\nload()\ndef f(x): return T[x]",
        "T = {'a': lambda: ?}\ndef f(x): return T[x]()",
        "P = re.compile('a{?}')\ndef f(x): return P.match(x)",
        "P = Path('/data/?')\ndef f(x): return P / x",
        "f = {'a': ?}.get",
        "T = [?]\ndef f(x):\n copy = T[:]\n copy.append(x)\n return copy",
        "@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef _(x: int): return ?",
        "f = (lambda n: lambda x: x * n)(?)",
        "f = functools.partial(lambda a, x: a, [?])",
        "f = functools.partial(lambda x, key: x[key], key='field?')",
        "@functools.cache\ndef f(x): return ?",
        "@tool\ndef g(x: int): return ?\ndef f(x): return g(x)",
        "def d(g): return lambda x: g(x)\n@d\ndef f(x): return ?",
        "class C:\n def __call__(s, x): return s.g()\n def g(s): return ?\nf = C()",
        "class B:\n N = ?\nclass C(B):\n def m(s): return s.N\nf = C().m",
        "class C:\n @property\n def p(s): return ?\nf = lambda x: C().p",
        "class C:\n def set(s, n): s.n = n\n def m(s): return s.n\nc = C()\nc.set(?)\nf = c.m",
        "@dataclasses.dataclass(slots=True)\nclass C:\n n: int\n def m(s): return s.n\nf = C(?).m",
        "class C:\n def total(s): return ?\ndef f(x: 'list[C]'): return x[0].total()",
        "class E(enum.Enum):\n A = ?\nf = lambda x: E(x)",
        "S = types.SimpleNamespace(n=?)\nf = lambda x: S.n",
        "T = {n: str(n) for n in range(5000)}\nT[777] = ?\nf = lambda x: T[x]",
    ],
)
def test_a_change_of_behaviour_changes_the_digest(source):
    first, again, changed = (digest(source.replace("?", number)) for number in "112")
    assert first == again != changed


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("def f(x): return x", '\n\n# Why.\ndef f(x):\n    """What."""\n    return (\n x\n)'),
        ("def f(x): return x.a and x.b or x.c", "def f(x): return (x.a\n and x.b\n or x.c)"),
        ("def f(x):\n try: g()\n except E: pass", "def f(x):\n try:\n  g()\n except E:\n  pass"),
        ("def f(x): return 1\ndef g(): return 1", "def g(): return 2\ndef f(x): return 1"),
        ("def f(x): return x", "def f(x: int) -> int: return x"),
        ("def f():\n class C: 'One.'", "def f():\n\n class C: 'Two.'"),
        ("API_KEY = 'a'\nf = lambda: API_KEY", "API_KEY = None\nf = lambda: API_KEY"),
        ("KEY = '0a' * 16\nf = lambda: KEY", "KEY = '1b' * 16\nf = lambda: KEY"),
        ("H = {'Authorization': 'a'}\nf = lambda: H", "H = {'Authorization': 'b'}\nf = lambda: H"),
        ("f = lambda: 'pg://u:one@db/x'", "f = lambda: 'pg://u:two@db/x'"),
        (
            "f = functools.partial(lambda password, x: x, 'one')",
            "f = functools.partial(lambda password, x: x, 'two')",
        ),
        (
            "L = threading.Lock()\nD = sqlite3.connect(':memory:')\nf = lambda: (L, D)",
            "L = threading.Lock()\nD = sqlite3.connect('')\nL.acquire()\nf = lambda: (L, D)",
        ),
    ],
)
def test_what_leaves_behaviour_alone_leaves_the_digest(one, other):
    assert digest(one) == digest(other)


def test_a_key_from_the_environment_does_not_count_under_any_name(monkeypatch):
    digests = set()
    for key in ("first-of-the-two", "second-of-the-two"):
        monkeypatch.setenv("SHOP_TOKEN", key)
        digests.add(digest("URL = 'https://shop/' + os.environ['SHOP_TOKEN']\nf = lambda: URL"))
    assert len(digests) == 1


@pytest.mark.parametrize(
    "source",
    [
        "log = []\ndef f(x): log.append(x)",
        "log = []\nasync def f(x):\n await asyncio.sleep(0)\n log.append(x if x else 0)",
        "log = []\ndef f(x): [log.append(y) for y in x]",
        "log = []\ndef f(x):\n mine = log\n mine += [x]",
        "log = []\ndef note(to, x): to.append(x)\ndef f(x): note(x=x, to=log)",
        "log = []\ndef get(): return log\ndef f(x): get().append(x)",
        "log = []\nasync def f(x): await asyncio.to_thread(lambda: log.append(x))",
        "log = []\ndef g(to): to.append(1)\nasync def f(x): await asyncio.to_thread(g, log)",
        "log = []\ndef f(x): heapq.heappush(log, x)",
        "log = []\ndef f(x):\n try: 1 / 0\n except Exception: log.append(x)",
        "log = []\nlock = threading.Lock()\ndef f(x):\n with lock: log.append(x)",
        "log = []\nnote = log.append\ndef f(x): note(x)",
        "log = []\nT = {'a': lambda: log.append(1)}\ndef f(x): T[x]()",
        "log = []\ndef f(x):\n def g(to): to.append(x)\n g(log)",
        "logs = [[]]\ndef f(x): [log.append(x) for log in logs]",
        "d = lambda g: lambda *a, **k: g(*a, **k)\nclass C:\n @d\n def m(s, x): s.n = 1\nf = C().m",
        "class C:\n def __enter__(s): s.n = 1\n __exit__ = print\nc = C()\ndef f(x):\n with c: 0",
        "class C:\n n = 0\n def m(s, x): type(s).n += 1\nf = C().m",
        "todo = [1, 2, 3]\ndef f(x): return todo.pop()",
        "n = 0\ndef f(x):\n global n\n n += 1",
        "def f(x):\n global late\n late = x\n return late",
        "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()",
        "n = [0]\ndef f(x): n[0] += 1",
        "n = collections.Counter()\ndef f(x): n[x.upper() if x else x] += 1",
        "n = collections.defaultdict(int)\ndef f(x): return n[x]",
        "by = {}\ndef f(x): by.setdefault(x, []).append(1)",
        "by = {'a': {'n': 0}}\ndef f(x):\n row = by.get(x)\n row['n'] += 1",
        "rows = [{'n': 0}]\ndef f(x):\n for row in rows: row['n'] += 1",
        "def f(x, memo={}): memo[x] = 1",
        "f = functools.partial(lambda log, x: log.append(x), [])",
        "def f(x): f.calls += 1\nf.calls = 0",
        "@functools.cache\ndef f(x): return x",
        "S = types.SimpleNamespace(n=0)\ndef f(x): S.n += 1",
        "class C:\n n = 0\n def __call__(s, x): s.n += 1\nf = C()",
        "class C:\n n = 0\n def __call__(s, x): C.n += 1\nf = C()",
        "class C:\n log = []\n def g(s): s.log.append(1)\n def m(s, x): s.g()\nf = C().m",
        "class C:\n @functools.cached_property\n def p(s): return 1\nc = C()\nf = lambda x: c.p",
        "class B:\n def m(s): s.n = 1\nclass C(B):\n def m(s, x): super().m()\nf = C().m",
        "class C:\n def m(s): s.n = 1\nT = {'a': C()}\ndef f(x): T[x].m()",
        "log = []\n@tool\ndef f(x: str): log.append(x)",
    ],
)
def test_what_a_function_fills_as_it_runs_does_not_count(source):
    function = defined(source)["f"]
    before = fingerprint(function)
    if inspect.iscoroutine(result := function("a")):
        asyncio.run(result)
    assert fingerprint(function) == before


def test_a_fingerprint_leaves_the_state_beside_it_as_it_was():
    tools = defined("notes = []\ndef write(x): notes.append(x)\ndef read(): return notes")
    beside = WorkingState([tools["read"]])
    fingerprint(tools["write"], beside=beside)
    assert not beside.is_changed(tools["notes"])


def test_what_another_function_fills_counts_unless_it_is_named():
    tools = defined("notes = []\ndef write(x): notes.append(x)\ndef read(): return notes")
    alone = fingerprint(tools["read"])
    together = fingerprint(tools["read"], beside=WorkingState([tools["write"]]))
    tools["write"]("a")
    assert fingerprint(tools["read"]) != alone
    assert fingerprint(tools["read"], beside=WorkingState([tools["write"]])) == together


@pytest.mark.parametrize(
    "use",
    [
        "import own_helpers\ndef f(x): return own_helpers.used(x)",
        "from own_helpers import used\ndef f(x): return used(x)",
        "def f(x):\n from own_helpers import used\n return used(x)",
    ],
)
def test_the_users_other_modules_count_wherever_they_lie(tmp_path, monkeypatch, use):
    def with_helpers(folder, used, unused):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own_helpers.py").write_text(
            "import pathlib\nDATA = pathlib.Path(__file__).parent / 'data'\n"
            f"def used(x): return DATA, {used}\ndef unused(): return {unused}\n"
        )
        monkeypatch.syspath_prepend(tmp_path / folder)
        importlib.invalidate_caches()
        try:
            return digest(use)
        finally:
            del sys.modules["own_helpers"]

    assert with_helpers("a", 1, 1) == with_helpers("b", 1, 2) != with_helpers("c", 2, 1)


def test_arrays_deep_data_and_cycles_are_read():
    def bound(data):
        return fingerprint(functools.partial(print, data))

    assert bound(np.arange(9)) == bound(np.arange(9)) != bound(np.arange(9)[::-1])
    deep = [functools.reduce(lambda inner, _: [inner], range(5000), end) for end in (1, 1, 2)]
    assert bound(deep[0]) == bound(deep[1]) != bound(deep[2])
    cycle = [1]
    cycle.append(cycle)
    assert bound(cycle) != bound([1, [1]])


def test_an_object_can_say_what_identifies_it():
    source = """
        class C:
            def __fingerprint__(self): return self.name
        f = C()
        f.name, f.started = name, started
    """
    first = digest(source, name="a", started=1)
    assert first == digest(source, name="a", started=2) != digest(source, name="b", started=1)


@pytest.mark.slow
def test_each_process_gives_the_same_digest():
    program = IMPORTS + textwrap.dedent("""
        from agent_runtime.support.fingerprint import fingerprint
        class E(enum.Enum): A, B, C = "abc"
        WORDS = {"a", "b", "c", ("d", frozenset("efg")), *E}
        TABLE = {word: object() for word in WORDS}
        MANY = {str(n) for n in range(5000)}
        print(fingerprint(lambda x: x in {"p", "q", "r"} or (WORDS, TABLE, MANY)))
    """)
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert [len(line.strip()) for line in printed] == [32]


def digest_in_file(path, source):
    path.write_text(IMPORTS + source + "\ndef f(x): return V")
    namespace = {"__name__": "__main__", "__file__": str(path)}
    exec(path.read_text(), namespace)
    return fingerprint(namespace["f"])


@pytest.mark.parametrize(
    "source",
    [
        "import time\nV = time.perf_counter() + ?",
        "import uuid\nRUN = uuid.uuid4().hex + '?'\nV = f'log-{RUN}'",
        "import datetime\nN = ?\nV = f'{datetime.datetime.now()} {N}'",
        "import random\nV = random.Random(?)",
        "import jinja2\nTEXT = 'Grade ?'\nV = jinja2.Template(TEXT)",
        "import uuid\nRUN = uuid.uuid4().hex\nV = {'rows': [len(RUN), N]}",
        "T = {'a': ?}\ndef V(x):\n T[x] = 0",
        "ANSWER_KEY = 'abcdefgh12345678?'\nV = lambda: ANSWER_KEY",
        "from agent_runtime import Model\nV = Model('m', base_url='http://h/v1', seed=int('?'))",
        "import argparse\nA = argparse.Namespace(n=?)\nV = lambda: A.n",
    ],
)
def test_a_global_counts_by_how_it_is_made(tmp_path, source):
    first, again, changed = (
        digest_in_file(tmp_path / f"{place}.py", f"N, _ = {n}, 0\n" + source.replace("?", n))
        for place, n in enumerate("112")
    )
    assert first == again != changed


@pytest.mark.parametrize(
    "source",
    [
        "import argparse\nA = argparse.Namespace(n=1, workers=?)\nV = lambda: A.n",
        "V = threading.Thread(kwargs={'api_key': 'made-up-?'})",
        "LIMIT = ?\nV = threading.Semaphore(LIMIT)",
        "W = {'a', 'b'}\nV = list(W)[:: (1, -1)[int(os.environ['TURN']) - 1]]",
    ],
)
def test_other_flags_keys_limits_and_a_sets_order_are_no_change(tmp_path, monkeypatch, source):
    digests = set()
    for n in "12":
        monkeypatch.setenv("TURN", n)
        digests.add(digest_in_file(tmp_path / f"{n}.py", source.replace("?", n)))
    assert len(digests) == 1


@pytest.mark.parametrize("kind", ["dataclass", "struct"])
def test_a_field_that_a_release_adds_to_its_record_changes_no_digest(kind):
    """Otherwise a new option of `Tool` would refuse the resume of every environment's run."""

    def of_release(added, **values):
        fields = [("limit", int, 10), *added]
        if kind == "struct":
            record = msgspec.defstruct("Record", fields, frozen=True)
        else:
            record = dataclasses.make_dataclass("Record", fields, frozen=True)
        record.__module__ = "agent_runtime"
        return fingerprint(record(**values))

    added = [("pinned", bool, False), ("tags", tuple, ())]
    assert of_release([]) == of_release(added) != of_release(added, pinned=True)
    assert of_release([], limit=5) == of_release(added, limit=5) != of_release(added)
    assert of_release(added, tags=("a",)) != of_release(added)
