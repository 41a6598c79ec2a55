"""Models: profiles, requests, transports, retries and fleets."""
