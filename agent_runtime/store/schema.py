"""The tables of a run's store, in the current format.

docs/store.md describes them. A change needs a new format, with a migration in `migration.py`.
"""

from agent_runtime.support.sqlite import Database, FileKind

FORMAT_VERSION = 2
KIND = FileKind("a run's store", int.from_bytes(b"agrt"), FORMAT_VERSION)

_SCORES = """(
    episode INTEGER NOT NULL REFERENCES episodes, name TEXT NOT NULL, value REAL, cost REAL,
    error TEXT, usage TEXT, explanation TEXT, unreadable INTEGER NOT NULL DEFAULT 0,
    scorer TEXT DEFAULT NULL, label TEXT DEFAULT NULL, turns TEXT DEFAULT NULL,
    criteria TEXT DEFAULT NULL, UNIQUE (episode, name))"""

TABLES = {
    "settings": "(name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    # A task is `retired` once it has left its task file. Its episodes stay, and no longer count.
    "tasks": """(
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, data BLOB NOT NULL,
        retired INTEGER NOT NULL DEFAULT 0)""",
    # Each reading of the tasks gets positions below all earlier ones, so the latest comes first.
    "task_order": """(
        position INTEGER PRIMARY KEY, task INTEGER NOT NULL UNIQUE REFERENCES tasks,
        place TEXT NOT NULL, copies INTEGER NOT NULL DEFAULT 1)""",
    # The task files that hold each task.
    "task_sources": """(
        source TEXT NOT NULL, task INTEGER NOT NULL REFERENCES tasks,
        PRIMARY KEY (source, task)) WITHOUT ROWID""",
    "shared": "(id TEXT PRIMARY KEY, data BLOB NOT NULL)",
    # Only for conversations, so that what a deleted one alone has used goes with it.
    "shared_uses": """(
        episode INTEGER NOT NULL REFERENCES episodes, shared TEXT NOT NULL REFERENCES shared,
        PRIMARY KEY (episode, shared)) WITHOUT ROWID""",
    # In place of JSON, `data` may be the number of an earlier step that holds the same.
    # `seconds` is what the episode's clock read at the step.
    "steps": """(
        number INTEGER PRIMARY KEY, parent INTEGER REFERENCES steps, data BLOB NOT NULL,
        seconds REAL DEFAULT NULL)""",
    "episodes": """(
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, task INTEGER NOT NULL REFERENCES tasks,
        rollout INTEGER NOT NULL, started_at REAL NOT NULL, head INTEGER REFERENCES steps,
        status TEXT, stop_reason TEXT, model TEXT, tools TEXT REFERENCES shared,
        turns INTEGER, seconds REAL, cache_hits INTEGER, cache_misses INTEGER,
        tool_calls INTEGER, tool_errors INTEGER, called TEXT, answer TEXT,
        input_tokens INTEGER, output_tokens INTEGER, cached_tokens INTEGER,
        cache_write_tokens INTEGER, reasoning_tokens INTEGER, cost REAL,
        inherited TEXT, metadata TEXT, fallback_turns INTEGER NOT NULL DEFAULT 0,
        cache_savings REAL DEFAULT NULL, web_searches INTEGER DEFAULT NULL,
        user_usage TEXT DEFAULT NULL, estimated_turns INTEGER NOT NULL DEFAULT 0,
        UNIQUE (task, rollout))""",
    "scores": _SCORES,
    # The verdicts of a rescoring, until all are there and they replace the old ones.
    "new_scores": _SCORES,
    # A job that is, or may be, with a provider. Its `id` is null until the provider confirms it.
    "provider_jobs": """(
        number INTEGER PRIMARY KEY, name TEXT NOT NULL, lane TEXT NOT NULL, size INTEGER NOT NULL,
        sent_at REAL NOT NULL, upload TEXT, after_id TEXT, after_time REAL NOT NULL,
        doubted_at REAL, id TEXT, is_cancelled INTEGER NOT NULL,
        is_open INTEGER NOT NULL DEFAULT 1)""",
    # `body` is the request until it has `seconds`, and then its answer, until that is in a step.
    "provider_requests": """(
        number INTEGER PRIMARY KEY, episode INTEGER NOT NULL REFERENCES episodes,
        key TEXT NOT NULL, lane TEXT NOT NULL, setup TEXT NOT NULL, most_cost REAL NOT NULL,
        job INTEGER, seconds REAL, is_reply INTEGER, status INTEGER, body BLOB NOT NULL,
        UNIQUE (episode, key))""",
    # The rest are the gateway's index. A missing row costs space or begins a new episode.
    # The step that holds each message in full.
    "gateway_messages": """(
        digest BLOB PRIMARY KEY, step INTEGER NOT NULL REFERENCES steps) WITHOUT ROWID""",
    # The task in which each reply was given.
    "gateway_replies": """(
        mark BLOB PRIMARY KEY, task INTEGER NOT NULL REFERENCES tasks) WITHOUT ROWID""",
    # The step that each history ends in.
    "gateway_histories": """(
        mark BLOB PRIMARY KEY, step INTEGER NOT NULL REFERENCES steps,
        task INTEGER NOT NULL REFERENCES tasks) WITHOUT ROWID""",
    # The history at which each episode stands.
    "gateway_episodes": """(
        episode INTEGER PRIMARY KEY REFERENCES episodes, mark BLOB NOT NULL,
        head INTEGER NOT NULL REFERENCES steps)""",
}
INDEXES = {
    "gateway_episodes_by_mark": "gateway_episodes (mark)",
    "provider_requests_by_job": "provider_requests (job)",
    "shared_uses_by_shared": "shared_uses (shared)",
    "retired_tasks": "tasks (retired) WHERE retired",
    # With these, a report need not read through the scores' explanations.
    "scores_by_name": "scores (name, episode, value, unreadable, cost)",
    "scores_with_label": "scores (name) WHERE label IS NOT NULL",
    "scores_with_criteria": "scores (name) WHERE criteria IS NOT NULL",
    "scores_of_several": "scores (scorer) WHERE scorer IS NOT NULL",
}
VIEWS = {
    "counted_episodes": """
        SELECT * FROM episodes WHERE task NOT IN (SELECT number FROM tasks WHERE retired)""",
}


def create_missing(sql: Database) -> None:
    """Creates what the file lacks, and marks it as being of the current format."""
    for name, columns in TABLES.items():
        sql.execute(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
    for name, columns in INDEXES.items():
        sql.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {columns}")
    for name, query in VIEWS.items():
        sql.execute(f"CREATE VIEW IF NOT EXISTS {name} AS {query}")
    sql.stamp()
