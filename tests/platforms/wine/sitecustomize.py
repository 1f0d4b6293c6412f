"""Steers Python around two Windows functions that abort the process under Wine 8. Both have fallbacks."""

import _winapi
import sys

del _winapi.CopyFile2
sys.modules["_wmi"] = None
