"""`export_run`: the command `export`, from Python."""

from dataclasses import dataclass
from typing import Any

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.support.options import check_keys
from agent_runtime.training.exporter import Exporter
from agent_runtime.training.keywords import with_keywords_of
from agent_runtime.training.options import ExportOptions
from agent_runtime.training.recipe import Output, read_recipe
from agent_runtime.training.sources import Runs


@dataclass(frozen=True, kw_only=True, eq=False)
class _Keywords(Output, ExportOptions):
    pass


@with_keywords_of(_Keywords)
def export_run(run: Runs | None = None, **options: Any) -> Json:
    """Writes runs to the file `out` for a trainer, as `agent-runtime export` does.

    `run` is a `Run` or its folder, a list of them, or a mapping from names to them. A `recipe` may
    name the runs instead. The options are the command's flags, with a list for a repeatable flag
    and a mapping for JSON. It raises `UsageError` for a wrong option, and `AgentRuntimeError` if it
    keeps no episode and would replace earlier rows.

    It returns the report, which it also writes to `NAME.provenance.json`:

    - `episodes` and `kept` are the number of episodes in the runs, and of those that gave rows.
    - `rows` and `files` have an entry for `train`, and for `validation` if there is a split. They
      give the number of rows, and the file's `name` and `sha256`.
    - `left_out` counts by reason the episodes that were not selected, and `refused` those that
      could not be written faithfully. `examples` has the first three ids for each reason.
    - `counts` says what was trained, masked, dropped or escaped. Its keys, like the reasons, are
      worded for people and may change.
    - `statistics` has the `unit` and the `lengths` of the rows, with a `histogram` and percentiles
      that are cut to four digits. It also has the `trained_share`, the trained `turns`, the
      `turns_with_reasoning`, and their `calls` by tool.
    - `sources` has each run's `episodes`, `kept`, `rows`, `folder` and `config`, and a `sha256`
      that changes with its episodes, tasks and scores. If there is only one run, `run` has its
      `folder` and `config` too.
    - `student` says what the student must be run with: `name`, `protocol`, `dialect`,
      `result_template`, `chat_template_sha256` and `tokenizer_sha256`. It is None without a
      dialect or a template.
    - `format`, `options` and `recipe` are what you asked for, and `score` names the rows' score.
    - `benchmarks` and `functions` have a digest of each benchmark's file and of each of your
      functions. `libraries` and `runtime_version` have the versions that shaped the rows.
    - `images` names the `folder` of the images, if there is one. `written_at` is the time in UTC.
    """
    check_keys(options, _Keywords.names(), "export_run")
    recipe = read_recipe(run, options)
    if recipe.dry_run:
        return Exporter(recipe).dry_run()
    if recipe.out is None:
        raise UsageError("export_run needs `out`, the file to write, or else dry_run=True")
    return Exporter(recipe).to_file(recipe.out)
