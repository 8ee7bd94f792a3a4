"""`make test-versions`: runs a short set of tests at both ends of the supported versions.

python -m tests.versions.matrix [--only NAME] [PYTEST ARGUMENTS]
"""

import argparse
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.studies.environments import (
    Build,
    environment_with,
    let_children_cache_bytecode,
    pinned_versions,
)

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ("pytest", "parquet", "fast", "torchdata")
# Every command, and the code that leans most on torch and on Python itself.
TESTS = ("tests/versions", "tests/introspect", "tests/loading", "tests/backends/test_contract.py")
# The newer environments have the same other libraries as `make test`, and the floors do not.
FLOOR_TESTS = (
    "tests/store",
    "tests/files",
    "tests/workloads/test_real_text.py",
    "tests/report/dashboard/test_site.py",
)


def declared():
    """Return what dlbench and its lighter extras require, by name."""
    extras = [line for extra in EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    return {r.name: r for r in map(Requirement, [*PROJECT["dependencies"], *extras])}


def floor(requirement):
    [version] = [part.version for part in requirement.specifier if part.operator == ">="]
    return version


def environments():
    """Return the build of torch in each environment, and the versions of the other packages."""
    pins = pinned_versions()
    floors = {name: floor(requirement) for name, requirement in declared().items()}
    oldest = Build(f"{floors.pop('torch')}.0", PROJECT["requires-python"].removeprefix(">="))
    pinned = {name: pins[name] for name in floors}
    tools = {name: pins[name] for name in ("hypothesis", "cloudpickle", "dill")}
    return {
        "floors": (oldest, floors | tools),
        "newest-torch": (Build("2.14.1", "3.13"), pinned | tools),
        "newest-python": (Build("2.10.0", "3.14"), pinned | tools),
    }


def interpreter(name):
    build, versions = environments()[name]
    return environment_with(build, [f"{package}=={v}" for package, v in versions.items()])


def run_tests(name, pytest_arguments):
    """Make an environment if need be, run the tests in it, and return whether they passed."""
    options = "-p", "no:cacheprovider", "-q", "-m", "not slow and not gpu and not media"
    tests = TESTS + FLOOR_TESTS if name == "floors" else TESTS
    variables = {"PYTHONPATH": str(ROOT), "PYTHONNOUSERSITE": "1"}
    done = subprocess.run(
        [interpreter(name), "-m", "pytest", *options, *(pytest_arguments or tests)],
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(f"\n{name}: {environments()[name][0].name}\n{done.stdout}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description="Run tests on other versions of the libraries.")
    parser.add_argument("--only", choices=environments(), help="one environment, not all")
    options, pytest_arguments = parser.parse_known_args()
    let_children_cache_bytecode()
    names = [options.only] if options.only else list(environments())
    with ThreadPoolExecutor() as pool:
        passed = list(pool.map(lambda name: run_tests(name, pytest_arguments), names))
    if failed := [name for name, ok in zip(names, passed, strict=True) if not ok]:
        sys.exit(f"The tests failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
