"""Finds the samples in a log of inspect-ai, which is a JSON file or an archive."""

import json
import sys
from pathlib import Path
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import (
    Json,
)
from agent_runtime.support.json_values import Rows
from agent_runtime.support.lines import MAX_ROW_CHARS
from agent_runtime.support.options import import_extra
from agent_runtime.training.importers.inspect_logs import LOG

# The logs are compressed with Zstandard, which the standard library reads from Python 3.14.
_ZIPFILE = "zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile"


def is_log(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"version", "status", "eval"}


def samples_in_json(log: Json) -> Rows:
    if not log.get("samples"):
        raise UsageError("it is a log of inspect-ai that holds no samples")
    for sample in log["samples"]:
        yield _placed(sample, log)


def samples_in_archive(path: Path) -> Rows:
    zipfile = import_extra(_ZIPFILE, "train")
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UsageError("it is not a whole .eval log of inspect-ai") from None
    with archive:
        names = archive.namelist()
        # A log that is still being written has no header yet.
        log = _member(archive, "header.json" if "header.json" in names else "_journal/start.json")
        ids = log["eval"]["dataset"].get("sample_ids") or ()
        order = {f"samples/{id}": number for number, id in enumerate(ids)}

        def position(name: str) -> tuple[int, int, str]:
            return order.get(name.rpartition("_epoch_")[0], len(order)), len(name), name

        samples = {name for name in names if name.startswith("samples/") and name.endswith(".json")}
        for name in sorted(samples, key=position):
            yield _placed(_member(archive, name), log)


def _member(archive: Any, name: str) -> Any:
    try:
        if archive.getinfo(name).file_size <= MAX_ROW_CHARS:
            return json.loads(archive.read(name))
    except Exception as error:  # each kind of compression has errors of its own
        raise UsageError(f"its {name} cannot be read: {error}") from None
    raise UsageError(f"its {name} is longer than {MAX_ROW_CHARS:,} characters")


def _placed(sample: Json, log: Json) -> tuple[str, Json]:
    about = {name: log["eval"].get(name) for name in ("task", "model", "eval_id")}
    return f"sample {sample['id']!s:.80}, epoch {sample['epoch']}", sample | {LOG: about}
