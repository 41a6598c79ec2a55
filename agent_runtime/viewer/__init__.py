"""The viewer: a read-only server on loopback, and the page in static/."""
