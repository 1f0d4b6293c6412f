"""Run state as text, JSON and HTML, shared by the front ends."""
