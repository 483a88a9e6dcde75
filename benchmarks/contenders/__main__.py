"""Calls `module.function` with JSON keywords, and prints its result as the last line."""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    result = getattr(import_module(f"benchmarks.contenders.{module}"), function)(**json.loads(sys.argv[2]))
    print("\n" + json.dumps(result or {}))
