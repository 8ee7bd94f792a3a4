"""One asv benchmark class for each workload, from the suite that DLBENCH_SUITE names.

asv picks a parameter by its position. The cases must therefore come from the working tree, as
this file does, and not from the `bench_lib` that asv installed from the commit being measured.
"""

import importlib.util
import os
import sys
from importlib import import_module
from pathlib import Path

_ALIAS = "_working_tree_bench_lib"


def _import_working_tree() -> None:
    source = Path(__file__).parents[1] / "bench_lib" / "__init__.py"
    spec = importlib.util.spec_from_file_location(_ALIAS, source)
    assert spec and spec.loader
    sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_ALIAS])


_import_working_tree()
globals().update(
    import_module(f"{_ALIAS}.integrations.asv_suite").built_in_classes(
        os.environ.get("DLBENCH_SUITE", "standard")
    )
)
