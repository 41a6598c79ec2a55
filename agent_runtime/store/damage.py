"""Notices that a store is not as it was written, before anything is concluded from it."""

import contextlib
from pathlib import Path

from agent_runtime.errors import StoreError
from agent_runtime.support.sqlite import Database

CHECKPOINT_PAGES = 500  # 8 MB
MAX_REMEMBERED = 1024
_SMALLEST_PAGE = 512

# All that is checked of a large file. Its steps and tasks are JSON, whose damage shows when read.
_SUMMARY_TABLES = ("settings", "task_order", "episodes", "scores")
_SET_MARK = "REPLACE INTO settings (name, value) VALUES ('log_follows', 'true')"
_IS_MARKED = "SELECT 1 FROM settings WHERE name = 'log_follows'"
_UNMARK = "DELETE FROM settings WHERE name = 'log_follows'"

# The viewer and `Run` open a store many times.
_found_sound: set[object] = set()


def refuse_emptied(path: Path) -> None:
    """SQLite would take the file for a new one, and delete the log that lies beside it."""
    if path.is_file() and path.stat().st_size < _SMALLEST_PAGE:
        raise StoreError(
            f"{path} is damaged: it was emptied or cut short. Restore it from a copy, "
            "or delete it to start a new run."
        )


def check(sql: Database) -> None:
    """Raises a StoreError if the file was overwritten, or has lost its log."""
    _check_log(sql)
    file = sql.path.stat()
    # While a run is being written, every checkpoint changes its time.
    state = sql.path.resolve(), file.st_ino, None if sql.log_size else file.st_ctime_ns
    if state not in _found_sound:
        if sql.is_small:
            sql.check_pages()
        else:
            for table in _SUMMARY_TABLES:
                sql.check_pages(table)
        if len(_found_sound) >= MAX_REMEMBERED:
            _found_sound.clear()
        _found_sound.add(state)


def _check_log(sql: Database) -> None:
    with sql.snapshot():
        if sql.value(_IS_MARKED) and not sql.log_size:
            raise StoreError(
                f"{sql.path} is damaged: {sql.path.name}-wal, which holds its latest steps, is "
                "missing or empty. Put that file beside it. If it is lost, go on without those "
                f"steps after: echo > {sql.path}-wal"
            )


class Checkpoints:
    """Copies the write-ahead log into the main file, so that the log's loss can be noticed.

    Without its log, the main file would pass for a whole run that had not got as far. So a mark
    is set before each checkpoint and removed after it. The main file then holds the mark, and only
    the log holds its removal.
    """

    def __init__(self, sql: Database) -> None:
        self._sql = sql
        self._pages = 0
        self._due_at = 0  # the first commit, so that the main file never lacks the mark
        self._is_at_work = False
        sql.after_commits(self._committed)

    def finish(self, *, leave_log: bool) -> None:
        """Leaves all in the main file, and no log unless another connection is using it."""
        self._is_at_work = True
        with contextlib.suppress(StoreError):  # what was committed is safe in the log
            if not self._sql.is_empty and self._sql.value(_IS_MARKED):
                self._sql.execute(_UNMARK)
            if not (leave_log and self._sql.leave_log()):
                self._sql.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def empty_log(self) -> bool:
        """Leaves no earlier version of a page in either file. False if a reader still needs one."""
        self._is_at_work = True
        try:
            self._sql.execute(_UNMARK)  # which a killed process may have left
            is_emptied = self._sql.empty_log()
        finally:
            self._is_at_work = False
        if is_emptied:
            self._pages = self._due_at = 0
            self._committed(0)
        return is_emptied

    def _committed(self, pages: int) -> None:
        if pages < self._pages:  # the log has started over
            self._due_at = CHECKPOINT_PAGES
        self._pages = pages
        if pages < self._due_at or self._is_at_work:
            return
        self._is_at_work = True
        self._due_at = pages + CHECKPOINT_PAGES
        try:
            with contextlib.suppress(StoreError):  # the commit stands, and the next one will tell
                self._sql.execute(_SET_MARK)
                self._sql.execute("PRAGMA wal_checkpoint(PASSIVE)")
            with contextlib.suppress(StoreError):
                self._sql.execute(_UNMARK)
        finally:
            self._is_at_work = False
