"""Writes the manual's reference from the source, and builds the manual as a site."""
