"""Writes a small sample of each kind of file that users keep, into tests/stored/format-N.

Run it once, when a format is released, as `python -m tests.support.format_samples`. A released
sample is never written again. From format 2 on, a store is kept in gzip, since most of its pages
are empty.
"""

import asyncio
import contextlib
import gzip
import json
import multiprocessing
import os
import shutil
import sys
import typing
from pathlib import Path

import msgspec

from agent_runtime import (
    Agent,
    BatchStopped,
    FunctionModel,
    Model,
    Run,
    Score,
    fork_run,
    run_batch,
    score_run,
)
from agent_runtime.episodes.steps import Step
from agent_runtime.store.schema import FORMAT_VERSION
from agent_runtime.store.writer import StoreWriter
from agent_runtime.training import export_run, import_run
from tests.support import sample_agents as agents
from tests.support.fake_server import FakeServer, chat
from tests.support.gateway_client import serving, user
from tests.support.job_server import JobServer
from tests.support.paths import TESTS

STORED = TESTS / "stored"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
WORDS = ["<|end|>", "user", "assistant", "Hi", "Hello", "Bye", "?"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def has_this_pythons_digests(samples):
    """Whether this Python gives the digests of code that the samples hold. Format 1 has none."""
    written_with = samples / "python.txt"
    return not written_with.exists() or written_with.read_text() == PYTHON


def unpack(samples, to):
    """Copies the samples of a format, or one of them, as they were written."""
    folder = shutil.copytree(samples, to)
    for packed in list(folder.rglob("*.sqlite.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    return folder


def stored_fields():
    """The fields of each record in a step or a score, by its tag or else its class's name."""
    found = {}
    hints = [Step, Score]
    for hint in hints:  # it grows
        if not (isinstance(hint, type) and issubclass(hint, msgspec.Struct)):
            hints.extend(typing.get_args(hint))
        elif (name := hint.__struct_config__.tag or hint.__name__) not in found:
            found[name] = hint.__struct_encode_fields__
            hints.extend(typing.get_type_hints(hint).values())
    return found


def _write_lines(path, rows):
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(path).write_text("".join(lines), encoding="utf-8")


async def _write_batch_and_fork():
    agent = agents.sample_agent("tool-cache.sqlite", has_outage=True)
    scorers = ["exact", agents.brief]
    run = await run_batch(
        agent, agents.TASKS, out="batch", score=scorers, concurrency=1, jsonl="ended.jsonl"
    )
    export_run(run, out="exported.jsonl", format="episodes")
    Path("exported.jsonl.provenance.json").unlink()  # it names this machine's folder
    first = next(iter(run))
    await fork_run(agent, "batch", out="fork", turn=2, episodes=[first.id], score="exact")


async def _write_recording():
    one, heard, two = agents.CONVERSATION
    async with serving(agents.echo(), record=Path("recording")) as gateway:
        for history in ([one], [one, heard, two], [one, heard, user("Three?")]):
            await gateway.ask("chat", history)


def _write_import():
    rows = [{"id": "a", "messages": agents.CONVERSATION[:2], "teacher": name} for name in "xy"]
    _write_lines("rows.jsonl", rows)
    import_run("rows.jsonl", out="import")
    Path("rows.jsonl").unlink()


def _write_upgraded():
    StoreWriter(unpack(STORED / "format-1/batch", Path("upgraded"))).close()


async def _write_workshop():
    """One task fails half-way, one leaves the task file, and a rescoring is cut short."""
    model = agents.scripted_model(outage=("Plan a table.", 2))
    agent = Agent(model, environment=agents.Workshop)
    for things in (["shelf", "stool", "table", "boat"], ["shelf", "stool", "table"]):
        _write_lines("plans.jsonl", [{"id": it, "prompt": f"Plan a {it}."} for it in things])
        await run_batch(agent, "plans.jsonl", out="workshop", concurrency=1)
    await score_run("workshop", agents.workshop_judges([]) | agents.grading_judge(0.25, []))
    with contextlib.suppress(BatchStopped):
        stricter = agents.grading_judge(0.75, [], fails_on="stool")
        await score_run("workshop", stricter, rescore=True, concurrency=1)


async def _write_conversations():
    store = "conversations"
    clerk = agents.clerk(agents.scripted_model(), store)
    episode = await clerk.run("Refund me.", episode="approval")
    episode = await clerk.run(episode="approval", approvals={episode.pending_calls[0].id: True})
    Path("waiting.json").write_text(json.dumps(episode.to_dict()), encoding="utf-8")

    caller = Agent(agents.scripted_model(), tools=[agents.ring], store=store)
    await caller.run("Ring them.", episode="unavailable", deps={"is_open": False})

    for id, environment, outage in [
        ("snapshot", agents.SnapshotCounter, ("Count.", 1)),
        ("replayed", agents.ReplayedCounter, ("Count.", 2)),
        ("ended", agents.ReplayedCounter, None),
        ("lost", agents.Counter, None),
    ]:
        agent = agents.counter(environment, agents.scripted_model(outage=outage), store)
        await agent.run("Count.", episode=id)
    await agent.run("Again.", episode="lost", lost_state="continue")


def policy(tokenizer, prompts):
    """A model that is sent token ids. It notes them in `prompts`, and always says "Hello"."""

    def generate(ids, params):
        prompts.append(list(ids))
        return [WORDS.index("Hello"), 0], [-0.5, -0.25], "stop", 7

    return FunctionModel(generate, tokenizer=tokenizer)


def _write_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:1])
    Path("tokenizer").mkdir()
    tokenizer.save("tokenizer/tokenizer.json")
    config = {"chat_template": TEMPLATE, "eos_token": WORDS[0]}
    Path("tokenizer/tokenizer_config.json").write_text(json.dumps(config))


async def _write_token_ids():
    """Those that a server reports, and those that a trainer's function samples."""
    reply = chat("Hello") | {"prompt_token_ids": [1, 3, 0, 2]}
    logprobs = {"content": [{"logprob": -0.5}, {"logprob": -0.25}]}
    reply["choices"][0] |= {"token_ids": [4, 0], "logprobs": logprobs}
    with FakeServer(reply) as server:
        served = Model("vllm:m", base_url=server.url, record_tokens=True, stream=False)
        await Agent(served, store="conversations").run("Hi", episode="reported ids")
    _write_tokenizer()
    await Agent(policy("tokenizer", []), store="conversations").run("Hi", episode="sampled ids")


async def _write_provider_batch():
    """job.json is what the provider holds."""
    with JobServer() as server, contextlib.suppress(BatchStopped):
        server.holds = {"in_progress"}
        options = {"out": "provider-batch", "provider_batch": True, "provider_wait": 0}
        await run_batch(agents.doubler(server.url), ["3 1", "5 0"], **options)
    [job] = server.jobs.values()
    _write_lines("job.json", [[{"custom_id": id, "params": it} for id, it in job.requests.items()]])


async def _write_all():
    Path("python.txt").write_text(PYTHON)
    Path("fields.json").write_text(json.dumps(stored_fields(), indent=1))
    await _write_batch_and_fork()
    await _write_recording()
    _write_import()
    _write_upgraded()
    await _write_workshop()
    await _write_conversations()
    await _write_token_ids()
    await _write_provider_batch()
    for store in Path().glob("*/run.sqlite"):
        episodes = [episode.to_dict() for episode in Run(store.parent)]
        _write_lines(store.with_name("episodes.jsonl"), episodes)


def _write_in(folder):
    os.chdir(folder)  # so that no sample names a path of this machine
    asyncio.run(_write_all())


def write(folder):
    """A process of its own writes them, since a store of conversations stays open until the end."""
    folder.mkdir(parents=True)
    writer = multiprocessing.get_context("spawn").Process(target=_write_in, args=[folder])
    writer.start()
    writer.join()
    assert writer.exitcode == 0
    for store in list(folder.rglob("*.sqlite")):
        Path(f"{store}.gz").write_bytes(gzip.compress(store.read_bytes(), mtime=0))
        store.unlink()
    for lock in list(folder.rglob("*.lock")):
        lock.unlink()


if __name__ == "__main__":
    write(STORED / f"format-{FORMAT_VERSION}")
