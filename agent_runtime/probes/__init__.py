"""Questions to an endpoint: what it supports, and how fast it is."""
