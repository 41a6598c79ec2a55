"""Others' trajectories as a run."""
