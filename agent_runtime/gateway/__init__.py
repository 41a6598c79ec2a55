"""`agent-runtime serve`: any client's protocol to any model, and the traffic as a run."""
