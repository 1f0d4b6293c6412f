from tests.sandbox.host import run_shared

__all__ = ["run_shared"]
