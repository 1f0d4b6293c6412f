"""Each test has a new process, as this one may have imported the SDKs already."""

import json
import subprocess
import sys

import pytest

# Prints what each name stands for in the modules whose imports are put off.
_NAMES = """
import importlib, json, sys, types
from mcp_workflows.agents.models.lazy_sdks import import_sdks_lazily

def meaning(value):
    if isinstance(value, types.ModuleType):
        return value.__name__
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else type(value).__name__

sdk, wanted = sys.argv[1], json.load(sys.stdin)
if wanted:
    import_sdks_lazily()
else:
    for name in importlib.import_module(f"{sdk}.resources").__all__:
        getattr(sys.modules[f"{sdk}.resources"], name)
    wanted = {
        name: [
            key for key, value in vars(module).items()
            # Importing a package's module also makes that a name of the package.
            if not key.startswith("__") and getattr(value, "__name__", "") != f"{name}.{key}"
            # Pydantic stores a class such as `Page[Model]` there too, only so that it can be pickled.
            and key.isidentifier()
        ]
        for name, module in sys.modules.items()
        if name.startswith(f"{sdk}.resources")
        or (name.startswith(f"{sdk}.types") and hasattr(module, "__path__"))
    }
found = {name: {key: meaning(getattr(importlib.import_module(name), key)) for key in keys}
         for name, keys in wanted.items()}
print(json.dumps(found))
"""


def python(code, *arguments, given=None):
    command = [sys.executable, "-c", code, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(given).encode()))


@pytest.mark.parametrize("sdk", ["anthropic", "openai"])
def test_every_name_means_what_it_does_in_a_plain_import(sdk):
    plain = python(_NAMES, sdk)
    assert sum(map(len, plain.values())) > 500
    assert python(_NAMES, sdk, given=plain) == plain


@pytest.mark.parametrize(
    ("sdk", "use", "unused"),
    [
        ("anthropic", "AsyncAnthropic(api_key='none').beta.messages", "anthropic.resources.beta.files"),
        ("openai", "AsyncOpenAI(api_key='none').chat.completions", "openai.types.eval_create_params"),
    ],
)
def test_an_endpoint_that_is_not_used_is_not_imported(sdk, use, unused):
    code = f"import json, sys, {sdk}; {sdk}.{use}; print(json.dumps(list(sys.modules)))"
    lazily = "from mcp_workflows.agents.models.lazy_sdks import import_sdks_lazily; import_sdks_lazily(); "
    assert unused in python(code)
    assert unused not in python(lazily + code)
