"""`verl`: transcripts as Parquet, for verl's supervised trainer."""

from typing import Any

from agent_runtime.episodes.checksums import SCORE_CHECKSUM
from agent_runtime.messages import Json
from agent_runtime.training.conversations import all_trained
from agent_runtime.training.formats.vision import VisionFormat
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.parquet import parquet_with
from agent_runtime.training.samples import Sample


def _columns(arrow: Any) -> Json:
    text = arrow.string()
    return {
        "episode": text,
        "task": text,
        "score": arrow.float64(),
        "reasoning": text,
        "messages": arrow.list_(arrow.struct({"role": text, "content": text})),
        SCORE_CHECKSUM: text,
    }


def _columns_with_images(arrow: Any) -> Json:
    return _columns(arrow) | {"images": arrow.list_(arrow.struct({"image": arrow.string()}))}


class Verl(VisionFormat):
    name = "verl"
    default_dialect = "hermes"

    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options)
        self.file_kind = parquet_with(_columns_with_images if options.images else _columns)

    def row(self, sample: Sample) -> Json:
        return {"messages": all_trained(self.transcript(sample), self.name)}

    def image_entry(self, path: str) -> Json:
        return {"image": path}
