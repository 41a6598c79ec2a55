"""Batches: task files, the store, the runner and its workers."""
