"""The loop, and the episode that it writes."""
