"""Runs claims, and writes their verdicts as HTML and JSON."""
