"""An agent's conversation in our own tool loop, for every API provider and for sampling.

It drives pydantic-ai's models directly, because pydantic-ai's `Agent` takes over four times the CPU of
a bare SDK. Only `backend` is cheap to import.
"""
