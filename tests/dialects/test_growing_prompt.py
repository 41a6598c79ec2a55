"""Prompts that are rendered as the conversation grows equal those that are rendered anew."""

import itertools
import random
from pathlib import Path

import pytest

from agent_runtime.dialects import ChatTemplate
from agent_runtime.dialects.prompt_changes import last_of
from agent_runtime.errors import UsageError
from tests.conftest import needs_module
from tests.support.stored_runs import TOOLS, generated, real, reply, step, user

OPEN = "{% set ns = namespace(n=0, seen=[], last=-1) %}"
SHOWS_CALLS = "{{ messages[:3]|tojson }}"
LAST_USER = (
    "{% for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}"
    "{% endfor %}"
)
BEFORE = [
    "",
    LAST_USER,
    "{% set ns.last = messages|length - 4 %}",
    "{% set ns.last = 3 if messages|length % 3 else none %}{% set ns.last = ns.last or 2.5 %}",
    "{% set ns.n = 1 if messages|length == 13 else true %}",
    "{% set messages = messages[-9:] %}",
    "{% set messages = messages[1:] or messages %}",
    "{% if messages|length == 11 %}!{% endif %}",
    "{% set late = messages|length > 14 %}",
    "{% set late = messages[-1] %}",
    "{% set other = ns %}",
    "{% set other = namespace(inner=ns) %}",
    "{% set turns = cycler('a', 'b', 'c') %}",
    "{% set ns.turns = cycler('a', 'b', 'c') %}",
    "{% set rest = messages %}{% set ns.rest = messages %}",
    "{% macro size() %}{{ messages|length > 12 }}{% endmacro %}",
    "{% macro size() %}{% set ns.n = ns.n + 1 %}{{ late }}{{ ns.last }}{% endmacro %}",
    "{% macro head() %}{% set ns.n = ns.n + 1 %}{{ late }}{{ messages[9] }}{% endmacro %}"
    "{% if messages|length != 7 %}{{ head() }}{% endif %}",
    "{% macro a() %}a{% endmacro %}{% macro b() %}b{% endmacro %}"
    "{% set size = a if messages|length < 12 else b %}",
    "{% for m in messages[::-1] %}{% set ns.n = ns.n + (m.role == 'user') %}{% endfor %}",
    "{% set rest = messages|selectattr('role', 'eq', 'user')|list %}",
    "{% set rest = [{'role': 'user', 'n': messages|length // 6}] + messages + [{'role': 'x'}] %}",
    "{% set rest = range(0, messages|length, 3) %}",
    "{% set rest = messages if messages|length != 9 else 'abc' %}",
    "{% set late = messages|selectattr('role', 'eq', 'user')|list|last %}",
    "{% set ns = namespace(n=0, seen=[]) %}"
    "{% if messages|length > 8 %}{% set ns.none = none %}{% endif %}{% set ns.last = 4 %}",
    "{% for m in messages %}"
    "{% set ns.seen = ns.seen[:-1 if m.role == 'user' else 99] + [dict(m, n=loop.index)] %}"
    "{% endfor %}{% set rest = ns.seen %}",
    "{% for i in range(messages|length) %}{% if messages[i].role == 'user' %}"
    "{% set ns.last = i %}{% endif %}{% endfor %}",
    "{% set ns.multi_step_tool = true %}{% for message in messages[::-1] %}"
    "{% set index = (messages|length - 1) - loop.index0 %}"
    "{% if ns.multi_step_tool and message.role == 'user' and index % 3 %}"
    "{% set ns.multi_step_tool = false %}{% set ns.last = index %}{% endif %}{% endfor %}",
]
ITEMS = ["messages"] * 4 + ["rest", "messages + [{'role': 'end'}]", "ns.seen", "messages[1:-2]"]
AHEAD = "{% set s = namespace(done=false) %}{% for k in range(loop.index, messages|length) %}"
INSIDE = [
    "{{ loop.index }}{{ loop.first }}{{ loop.last }}",
    "{{ loop.length == 13 }}",
    "{{ loop.revindex < 5 }}",
    "{{ loop.cycle(1, 2) }}{{ loop.changed(m.role) }}",
    "{{ loop.nextitem.role if loop.nextitem }}{{ loop.previtem.role if loop.previtem }}",
    "{% if loop.index == 2 and messages|length == 15 %}?{% endif %}",
    "{{ messages[loop.index0 + 6] is defined }}",
    "{{ messages[-1].role }}",
    "{{ messages[loop.index0 - 2].role if loop.index0 > 1 }}",
    "{{ messages[loop.index:]|length > 3 }}",
    "{{ (rest[12] is defined) if rest is defined }}",
    "{{ (ns.rest[12] is defined) if ns.rest is defined }}",
    "{{ loop.index0 > ns.last }}",
    "{{ loop.index0 == ns.last }}",
    "{{ loop.index0 >= ns.last and ns.last }}",
    "{{ ns['last'] }}",
    "{{ ns.n }}{% set ns.n = ns.n + 1 %}",
    "{% set ns.seen = ns.seen + [m.role] %}",
    "{% if other is defined %}{{ other.last }}{{ other.inner and other.inner.last }}{% endif %}",
    "{{ turns.next() if turns is defined }}{{ ns.turns.next() if ns.turns is defined }}",
    "{% set ns.turns = ns.turns or cycler(1, 2, 3) %}",
    "{{ late }}",
    "{{ size() if size is defined }}",
    "{% for n in [1, loop.index] if n != loop.index0 %}{{ loop.last }}{% endfor %}",
    "{% if loop.index == 9 %}{% break %}{% endif %}",
    "{% if m.role == 'tool' %}{% continue %}{% endif %}",
    "{{ m is sameas late }}",
    "{{ [m]|select('sameas', late)|list|length }}",
    "{{ none == ns.none }}",
    "{{ rest }}",
    "{{ rest[0] if rest is defined }}{{ rest[loop.index] if rest is defined }}",
    "{{ ns.seen[-1] }}",
    AHEAD + "{{ k }}{% if messages[k].role == 'user' %}{% break %}{% endif %}{% endfor %}",
    AHEAD + "{{ loop.last }}{{ loop.index == 2 and loop.length }}{% break %}{% endfor %}",
    AHEAD + "{% if s.done %}{% elif k % 5 %}{{ k }}{% else %}{% set s.done = 1 %}{% endif %}"
    "{% else %}none{% endfor %}",
    AHEAD + "{% if not s.done %}{{ loop.revindex }}{% set s.done = k % 4 %}{% endif %}{% endfor %}",
    AHEAD + "{% if not s.done %}{% set s.done = k % 4 %}{% else %}.{% endif %}{% endfor %}",
    AHEAD + "{% if s.done %}{% else %}{{ k }}{% set s.done = k % 4 %}{% endif %}{% endfor %}",
    "{% for x in messages[loop.index:] %}{% if x.role == 'user' %}{{ x }}{% endif %}{% endfor %}",
    "{% for x in messages[loop.index:] %}{% if x.role == m.role %}+{% endif %}{% endfor %}",
    "{% for x in messages[loop.index:] %}{% if x.content %}{{ loop.index }}{% endif %}{% endfor %}",
    "{% for m in messages[loop.index:] %}{% if m.content == 'Q1' %}{% set ns.n = ns.n + 1 %}"
    "{% break %}{% endif %}{% endfor %}",
]


def whole_prompts(template, messages, places):
    changes = template.prompts(messages, places, TOOLS, {"add_generation_prompt": True})
    prompt = ""
    for count, (kept, added) in enumerate(changes, 1):
        prompt = prompt[:kept] + added
        assert last_of(changes[:count]) == prompt
        yield prompt


def check(template, messages):
    places = [n for n, message in enumerate(messages) if message.role == "assistant"]
    expected = [template.render(messages[:place], tools=TOOLS) for place in places]
    assert list(whole_prompts(template, messages, places)) == expected


def chat(rng, turns=9):
    """The user says some things twice."""
    messages = [user()]
    for n in range(turns):
        answered = [reply(f"A{n}"), user(f"Q{n % 2}")]
        messages += answered if rng.random() < 0.4 else step(f"call{n:05}")
    return messages


def invented(rng):
    loops = [
        f"{{% for m in {rng.choice(ITEMS)} %}}"
        + "{{ m.content }}{{ m.tool_calls|tojson if m.tool_calls }}"
        + "".join(rng.sample(INSIDE, rng.randint(1, 2)))
        + "\r\n{% endfor %}{{ ns.n }}{{ ns.seen|length }}"
        for _ in range(rng.randint(1, 2))
    ]
    return "".join([OPEN, SHOWS_CALLS, *rng.sample(BEFORE, rng.randint(1, 3)), *loops])


@pytest.mark.parametrize("count", [10, pytest.param(120, marks=pytest.mark.slow)])
def test_templates_that_depend_on_the_length_in_every_way(count):
    needs_module("jinja2")
    rng = random.Random(count)
    templates = [ChatTemplate(invented(rng)) for _ in range(count)]
    working = [template for template in templates if template.shows_calls]  # the others raise
    assert len(working) > 0.8 * count
    for template in working:
        check(template, chat(rng))


@pytest.mark.parametrize(
    "text",
    [
        "{% set last = messages|selectattr('role', 'eq', 'user')|list|last %}"
        "{% for m in messages %}{{ m.content }}{{ m is sameas last }}{% endfor %}",
        OPEN + LAST_USER + "{% for m in messages %}{{ m.content }}{{ loop.index0 > ns.last }}"
        "{% endfor %}",
    ],
    ids=["equal messages are told apart", "a change reaches far back"],
)
def test_a_user_who_says_the_same_again(text):
    needs_module("jinja2")
    calls = [message for n in range(20) for message in step(f"call{n:05}")]
    messages = [user(), *calls, reply("A"), user(), reply("A"), user(), reply("A")]
    check(ChatTemplate(SHOWS_CALLS + text), messages)


@pytest.mark.slow
def test_the_templates_of_trl():
    checked = 0
    for file in sorted(Path(real("qwen3")).parent.glob("*.jinja"))[::6]:
        try:
            template = ChatTemplate.load(file)
            messages = generated(5) + generated(7)[1:]
            template.render(messages[:-1], tools=TOOLS)
        except UsageError:
            continue
        check(template, messages)
        checked += 1
    assert checked > 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "with_user"),
    [
        *itertools.product(["qwen3", "qwen3_5_think", "glm4_7", "glm5_3"], [False, True]),
        *itertools.product(["gemma4", "deepseekv4_1_flash", "mistral_medium_3_5"], [False, True]),
        ("gptoss", False),
    ],
)
def test_each_message_is_read_a_few_times_however_long_the_episode(monkeypatch, name, with_user):
    from agent_runtime.dialects.jinja import sandbox_environment

    template = ChatTemplate.load(real(name))
    sandbox = type(sandbox_environment())
    read = sandbox.getattr
    reads = []
    monkeypatch.setattr(sandbox, "getattr", lambda *given: reads.append(1) or read(*given))

    def reads_for(rounds):
        more = [reply("A"), user()] if with_user else []
        messages = [user(), *(m for n in range(rounds) for m in [*step(f"c{n}"), *more])]
        reads.clear()
        list(whole_prompts(template, messages, range(1, len(messages), 2)))
        return len(reads)

    assert reads_for(40) < 4.5 * reads_for(10)
