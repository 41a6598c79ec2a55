"""Episodes a second and peak memory of `agent-runtime export`, on runs of two sizes.

python export.py FOLDER [--sizes 5000 50000] [--formats messages tokens ...] [--turns 5]
python export.py FOLDER --long 20 200 2000 [--templates qwen3 gptoss ...] [--user-every 3]
python export.py FOLDER --workers 2 [--sizes 150] [--turns 50] [--formats tokens]

With --long, `text` and `tokens` on episodes of so many turns are compared with one rendering and
one tokenising of each episode, in interleaved rounds. With --workers, the command's time by the
clock is compared with that of one process, which needs an idle machine.

The runs are written to FOLDER once, and kept. It needs the `train` extra, trl's templates and
SmolLM2's tokenizer.
"""

import argparse
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

COMMAND = Path(sys.executable).with_name("agent-runtime")
TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = """The river rises in the northern hills and flows 240 km south to the sea. Its basin, first
surveyed in 1871, holds three towns, whose mills (now museums) once exported timber and wool."""
QWEN3 = ["--chat-template", TEMPLATES / "qwen3.jinja"]
THINKING = {"enable_thinking": True, "thinking_mode": "thinking"}  # the families' switches
MARKER = r"<[|｜/]?[\w▁]+[|｜]?>|\[/?[A-Z_]+\]"
FORMATS = {
    name: ["--format", name]
    for name in ("episodes", "messages", "transcript", "sharegpt", "swift", "verl")
} | {
    "near-duplicates": ["--format", "messages", "--near-duplicates", "0.8"],
    "text": ["--format", "text", *QWEN3],
    "tokens": ["--format", "tokens", *QWEN3, "--tokenizer", TOKENIZER],
}


def write_run(folder, size, turns, user_every=None):
    """Ten tools. Each turn has 30 words of reasoning, and all but the last a result of 150.

    With `user_every`, the user answers one turn in so many, and no turn has reasoning.
    """
    from workload import TOOLS

    from agent_runtime.episodes.episode import Episode
    from agent_runtime.episodes.steps import End
    from agent_runtime.messages import Message, ToolCall, Turn, Usage
    from agent_runtime.store.run_writer import RunWriter
    from agent_runtime.tools.tool import as_tools

    rng = random.Random(0)
    writer = RunWriter(folder, {"source": "benchmark"})
    vocabulary = WORDS.split()
    specs = [tool.spec for tool in as_tools(TOOLS)]

    def words(count):
        return " ".join(rng.choices(vocabulary, k=count))

    def reply(text, *calls):
        turn = Turn(model="teacher", stop_reason="tool_calls" if calls else "stop", usage=Usage())
        return Message("assistant", text, "" if user_every else words(30), calls, turn=turn)

    for number in range(size):
        steps = [Message("user", words(20))]
        episode = Episode()
        episode.progress.tools = specs
        for turn in range(turns - 1):
            if user_every and turn % user_every == user_every - 1:
                steps += [reply(words(30)), Message("user", words(150))]
                continue
            call = ToolCall("search", {"query": words(4)}, f"call{turn}")
            steps += [
                reply("", call),
                Message("tool", words(150), tool_call_id=call.id, name=call.name),
            ]
        entry = writer.begin(writer.task({"id": f"task{number}"}), episode)
        for step in (*steps, reply(words(20)), End("completed", "answer")):
            writer.append(entry, episode, step)
        if number % 100 == 0:
            writer.flush()
    writer.close()


def stored_run(folder, size, turns, user_every=None):
    run = folder / f"{size}-of-{turns}-{user_every}"
    if not run.exists():
        # Apart, since a child's peak memory starts from this process's.
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write_run, run, size, turns, user_every).result()
    return run


def command(run, flags):
    """Runs the export. Returns its resource usage, its seconds by the clock and its checksums."""
    out = run.with_name("rows")
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, "export", run, "--out", out, "--quiet", *flags])
    _, status, used = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    report = json.loads(out.with_name("rows.provenance.json").read_bytes())
    assert status == 0 and report["kept"] == report["episodes"], report
    out.unlink()
    return used, seconds, report["files"]


def compare_sizes(options):
    """Episodes for each second of CPU, start-up included, and the peak resident memory."""
    print("| Format | Episodes | Episodes a CPU second | Peak MB |\n|---|---|---|---|")
    for name in options.formats or FORMATS:
        for size in options.sizes or [5000, 50000]:
            used, _, _ = command(
                stored_run(options.folder, size, options.turns or 5), FORMATS[name]
            )
            rate = size / (used.ru_utime + used.ru_stime)
            print(f"| {name} | {size:,} | {rate:,.1f} | {used.ru_maxrss / 1024:.0f} |", flush=True)


def compare_workers(options):
    """Medians of the rounds, start-up included. The two must write the same files."""
    print(f"| Format | Episodes | One process, s | {options.workers} workers, s | Times as fast |")
    print("|---|---|---|---|---|")
    for name in options.formats or ["text", "tokens"]:
        for size in options.sizes or [150]:
            run = stored_run(options.folder, size, options.turns or 50)
            rounds = []
            for _ in range(options.rounds):
                _, alone, files = command(run, FORMATS[name])
                _, shared, same = command(run, [*FORMATS[name], "--workers", str(options.workers)])
                assert files == same
                rounds.append((alone, shared, alone / shared))
            alone, shared, gain = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {size:,} | {alone:.1f} | {shared:.1f} | {gain:.2f} |", flush=True)


def compare_long(options):
    """Medians of the rounds. An export's time includes its start, its reading and its writing."""
    print("| Template | Turns | Rendering and tokenising, µs a turn | `text` | `tokens` | Rows |")
    print("|---|---|---|---|---|---|")
    for name, turns in itertools.product(options.templates, options.long):
        size = max(1, options.turns_a_round // turns)
        run = stored_run(options.folder, size, turns, options.user_every)
        jobs = long_jobs(run, name)
        rounds = [[cpu_seconds(job) for job in jobs] for _ in range(options.rounds)]
        base = statistics.median(each[0] for each in rounds) / size / turns * 1e6
        text, tokens = (statistics.median(each[n] / each[0] for each in rounds) for n in (1, 2))
        rows = run.with_name("rows").read_bytes().count(b"\n") / size
        figures = f"{base:.0f} | {text:.2f} | {tokens:.2f} | {rows:g}"
        print(f"| {name} | {turns:,} | {figures} |", flush=True)


def long_jobs(run, name):
    """The yardstick, which has its episodes and its tokenizer in memory, and the two exports."""
    from tokenizers import Tokenizer

    from agent_runtime import Run
    from agent_runtime.dialects import ChatTemplate
    from agent_runtime.training import export_run

    episodes = list(Run(run))
    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    template_source, tokenizer_source = TEMPLATES / f"{name}.jinja", TOKENIZER
    if name != "qwen3":
        template_source = tokenizer_source = stand_in_model(run.with_name(name), tokenizer)
    template = ChatTemplate.load(template_source)
    options = {
        "chat_template": template_source,
        "chat_template_kwargs": THINKING,
        "drop_reasoning": not template.shows_reasoning,
    }

    def once():
        for episode in episodes:
            text = template.render(episode.messages, tools=episode.tools, **THINKING)
            assert tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def export(**flags):
        report = export_run(run, out=run.with_name("rows"), **options, **flags)
        assert report["kept"] == len(episodes), report

    return (
        once,
        lambda: export(format="text"),
        lambda: export(format="tokens", tokenizer=tokenizer_source),
    )


def stand_in_model(folder, tokenizer):
    """A model's folder with the template of that name, whose markers the tokenizer is given."""
    template = (TEMPLATES / f"{folder.name}.jinja").read_text()
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", *re.findall(MARKER, template)}))
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def cpu_seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--formats", nargs="+", choices=FORMATS)
    parser.add_argument("--turns", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--long", type=int, nargs="+", metavar="TURNS")
    parser.add_argument("--templates", nargs="+", default=["qwen3"])
    parser.add_argument("--turns-a-round", type=int, default=2000)
    parser.add_argument("--user-every", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.long:
        compare_long(options)
    elif options.workers:
        compare_workers(options)
    else:
        compare_sizes(options)


if __name__ == "__main__":
    main()
