"""The scripts with which the two guides end train a tiny model."""

import functools
import json
import re

import trl

from tests.support.guessing import Guesser
from tests.support.paths import ROOT
from tests.support.stored_runs import Exported, reply, stored, user

ON_A_CPU = {"use_cpu": True, "max_steps": 1, "logging_steps": 1, "report_to": "none"}


def page_and_script(name):
    page = (ROOT / "docs/guides" / name).read_text()
    return page, re.search(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def test_supervised_training(vocabulary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trl, "SFTConfig", functools.partial(trl.SFTConfig, **ON_A_CPU))
    run = stored(tmp_path, [user(), reply("A")])
    rows = Exported(run, "tokens", tokenizer=vocabulary.folder).path.read_text()
    (tmp_path / "data").mkdir()
    for name in ("train.jsonl", "train.validation.jsonl"):
        (tmp_path / "data" / name).write_text(rows)
    _, script = page_and_script("training-data.md")
    names = {}
    exec(script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(vocabulary.folder)), names)
    assert names["trainer"].train_dataset[0]["labels"] == json.loads(rows)["labels"]
    assert (tmp_path / "SmolLM2-135M-calculator/model.safetensors").exists()


def test_reinforcement_learning(vocabulary, tmp_path, monkeypatch, server):
    """A stand-in samples in the place of vLLM, and gets no new weights."""
    monkeypatch.chdir(tmp_path)
    config = trl.GRPOConfig
    changes = ON_A_CPU | {"use_vllm": False, "bf16": False}
    monkeypatch.setattr(trl, "GRPOConfig", lambda **own: config(**own | changes))
    server.replies = [Guesser(vocabulary)]
    page, script = page_and_script("reinforcement-learning.md")

    def local(text):
        text = text.replace("http://127.0.0.1:8000/v1", server.url)
        return text.replace('"Qwen/Qwen3-0.6B"', f'"{vocabulary.folder}"')

    for name, text in re.findall(
        r"^cat > (\S+) <<'END'\n(.*?)^END", page, re.DOTALL | re.MULTILINE
    ):
        (tmp_path / name).write_text(local(text))
    names = {}
    exec(local(script), names)
    step = names["trainer"].state.log_history[0]
    assert step["rollouts/failed"] == 0 and step["reward"] > 0 and step["grad_norm"] > 0
