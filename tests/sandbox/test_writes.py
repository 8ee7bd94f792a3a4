"""What a script writes is set aside, under each kind of protection."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import bench_lib
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.errors import LoaderError, UsageError
from bench_lib.runner import sandbox
from bench_lib.runner.launcher import Launcher
from tests.helpers import allows_overlays

AFRESH = """
    shutil.rmtree("run")
    Path("run").mkdir()
    torch.save(torch.ones(3), "run/last.pt")
    assert os.listdir("run") == ["last.pt"] and torch.load("run/last.pt").sum() == 3
"""
WRITES = {
    "afresh": (AFRESH, ["run"]),
    "saved over": (
        "torch.save(torch.ones(3), 'run/last.pt'); assert len(torch.load('run/last.pt')) == 3",
        ["run/last.pt"],
    ),
    "appended": (
        """
        with open(Path(__file__).resolve().parent / "run/logs/old.txt", "a") as log:
            log.write("more")
        assert Path("run/logs/old.txt").read_text() == "keptmore"
        assert len(list(Path().rglob("*.txt"))) == 1
        """,
        ["run/logs/old.txt"],
    ),
    "folder renamed": (
        """
        os.rename("run", "before")
        Path("before/logs/old.txt").write_text("new")
        assert not Path("run").exists() and Path("before/last.pt").read_text() == "kept"
        """,
        ["before", "run"],
    ),
    "replaced from the temporary folder": (
        """
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("new")
        os.replace(file.name, "run/last.pt")
        assert Path("run/last.pt").read_text() == "new"
        """,
        ["run/last.pt"],
    ),
    "attributes": (
        "os.chmod('run/last.pt', 0o600); os.utime('run/last.pt', (1, 1))",
        ["run/last.pt"],
    ),
    "mapped": (
        """
        import numpy
        numpy.memmap("run/last.pt")[:] = 0
        assert not any(Path("run/last.pt").read_bytes())
        """,
        ["run/last.pt"],
    ),
    "database": (
        "import sqlite3; sqlite3.connect('run/db').execute('create table t (a)')",
        ["run/db"],
    ),
    "through a link": (
        "os.symlink('run/last.pt', 'latest'); Path('latest').write_text('new')",
        ["latest", "run/last.pt"],
    ),
    "by descriptor": (
        "os.open('run/last.pt', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('.', os.O_RDONLY))",
        ["run/last.pt"],
    ),
    "by a child Python": (
        """
        subprocess.run([sys.executable, "-c", "open('run/last.pt', 'w').write('new')"], check=True)
        assert Path("run/last.pt").read_text() == "new"
        """,
        ["run/last.pt"],
    ),
}


def start(target, trials=1, **options):
    """Run a script as far as its loader, and return what it set aside."""
    case = Case(target)
    with Launcher() as launcher:
        for _ in range(trials):
            with launcher.trial(case, Options(**options)):
                pass
            launcher.stop_hosts()
        return launcher._sandboxes.set_aside([target])


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_read_back_and_reported_and_changes_nothing(name, project, protection):
    body, paths = WRITES[name]
    target = project.script(body)
    before = project.snapshot()
    set_aside = start(target)
    assert (set_aside.protection, list(set_aside.paths)) == (protection, paths)
    assert project.snapshot() == before


def test_writes_outside_the_project_are_set_aside_too(project, protection):
    target = project.script("""
        os.environ["HOME"] = sys.argv[1]
        Path("~/kept.txt").expanduser().write_text("new")
        assert Path("../outside/kept.txt").read_text() == "new"
        Path(sys.argv[1], "more").mkdir()
    """)
    before = project.snapshot()
    paths = start(f"{target} {project.outside}").paths
    assert paths == (f"{project.outside}/kept.txt", f"{project.outside}/more")
    assert project.snapshot() == before


def test_a_cache_is_filled_once_for_all_trials(project, protection):
    target = project.script("""
        tell("start")
        cache = Path.home() / ".cache" / "dlbench-test-download"
        if not cache.exists():
            tell("download")
            cache.mkdir(parents=True)
    """)
    start(target, trials=3)
    assert project.told() == ["start", "download", "start", "start"]
    assert not Path.home().joinpath(".cache", "dlbench-test-download").exists()


@pytest.mark.parametrize(
    ("body", "stopped_by"),
    [
        ("shutil.rmtree(OUTSIDE)", {"landlock": "change", "python": "change"}),
        ("torch.save(1, OUTSIDE + '/kept.txt')", {"landlock": "change", "python": "change"}),
        (
            "try: open(OUTSIDE + '/kept.txt', 'w')\nexcept BaseException: pass",
            {"landlock": "change", "python": "change"},
        ),
        ("os.system('rm -r run/* ' + OUTSIDE)", {"python": "run rm"}),
        ("subprocess.run(['sh', '-c', 'echo > run/last.pt'])", {"python": "run sh"}),
        (
            "subprocess.run([sys.executable, '-I', '-c', 'open(\"run/last.pt\", \"w\")'])",
            {"python": "run /"},
        ),
        ("subprocess.run(['uname', '-a'], check=True)", {}),
    ],
)
def test_a_write_that_cannot_be_set_aside_does_not_happen(body, stopped_by, project, protection):
    target = project.script(body)
    before = project.snapshot()
    if protection in stopped_by:
        message = rf"train\.py:\d+ was about to {stopped_by[protection]}.*--allow-writes"
        with pytest.raises(UsageError, match=message):
            start(target)
    else:
        start(target)
    assert project.snapshot() == before


@pytest.mark.parametrize("protection", ["overlay", "landlock"], indirect=True)
def test_the_kernel_stops_compiled_code_that_python_cannot_see(project, protection):
    target = project.script("""
        import ctypes
        library = ctypes.CDLL(None, use_errno=True)
        if library.unlink(os.fsencode(OUTSIDE + "/kept.txt")):
            raise OSError(os.strerror(ctypes.get_errno()))
    """)
    before = project.snapshot()
    if protection == "overlay":
        start(target)
    else:
        with pytest.raises(LoaderError, match=r"Permission denied.*dlbench refused"):
            start(target)
    assert project.snapshot() == before


def test_a_file_in_shared_memory_is_kept(project, protection):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as data:
        data.write("kept")
        data.flush()
        target = project.script(f"assert open({data.name!r}).read(); open({data.name!r}, 'w')")
        if protection == "overlay":
            start(target)
        else:
            with pytest.raises(UsageError, match="about to change /dev/shm/"):
                start(target)
        assert Path(data.name).read_text() == "kept"


def test_a_stale_mark_of_openmp_is_nobodys_file(project, protection):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="__KMP_REGISTERED_LIB_0_") as mark:
        assert start(project.script(f"open({mark.name!r}, 'w')")).paths == ()


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_writes_of_workers_are_set_aside(project, protection, method):
    target = project.script(
        """
        class Rows:
            def __len__(self):
                return 16
            def __getitem__(self, index):
                torch.save(index, "run/last.pt")
                return index
        if __name__ == "__main__":
            next(iter(torch.utils.data.DataLoader(Rows(), 8)))
        """,
        ending="",
    )
    before = project.snapshot()
    settings = {"num_workers": 1, "start_method": method, "persistent_workers": True}
    result = bench_lib.measure(target, settings, budget=0.05)
    assert (result.status, result.set_aside.paths) == ("ok", ("run/last.pt",)), result.detail
    assert "set aside, and then discarded: run/last.pt" in repr(result)
    assert ("could not be seen" in " ".join(repr(result).split())) == (protection == "python")
    assert project.snapshot() == before


@pytest.mark.slow
def test_ranks_read_what_the_first_has_written(project, protection):
    target = project.script("""
        if torch.distributed.get_rank() == 0:
            Path("prepared").write_text("rows")
        torch.distributed.barrier()
        assert Path("prepared").read_text() == "rows"
    """)
    result = bench_lib.measure(target, ranks=2, budget=0.05)
    assert (result.status, result.set_aside.paths) == ("ok", ("prepared",)), result.detail
    assert not Path("prepared").exists()


def test_writes_can_be_allowed(project):
    assert start(project.script(AFRESH), allow_writes=True) is None
    assert [path.name for path in Path("run").iterdir()] == ["last.pt"]


def test_a_script_is_stopped_before_it_fills_the_disk(project, monkeypatch):
    monkeypatch.setattr(sandbox, "_SPARED_SHARE", 2)
    with pytest.raises(UsageError, match="nearly filled"):
        start(project.script(""))


def test_a_sandbox_leaves_nothing_behind(project, protection, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    start(project.script(AFRESH + "    os.chmod('run', 0)"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "protections"),
    [
        ("mount -t tmpfs none data && echo rows > data/rows", {"overlay"}),
        (
            "echo rows > data/rows && echo 1 > /proc/sys/user/max_user_namespaces",
            {"landlock", "python"},
        ),
    ],
    ids=["with a mount in the project", "without namespaces"],
)
def test_a_user_without_privileges_is_protected(project, limits, protections):
    if not allows_overlays():
        pytest.skip("this system allows no user namespace")
    Path("data").mkdir()
    Path("log.txt").write_text("kept")
    project.script("""
        assert os.getuid() == 1000 and Path("data/rows").read_text() in ("rows\\n", "new")
        for name in ("data/rows", "log.txt", "run/last.pt"):
            Path(name).write_text("new")
        if not Path("run/older").exists():
            os.rename("run/logs", "run/older")
    """)
    as_a_user = (
        f'{limits} && unshare --map-user=1000 --map-group=1000 "$@" && grep -q rows data/rows'
    )
    run = "run", "--script", "train.py", "--set", "num_workers=1", "--budget", "0.05", "--no-save"
    command = ["unshare", "-Urm", "sh", "-c", as_a_user, "sh", sys.executable, "-m", "bench_lib"]
    done = subprocess.run([*command, *run, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    set_aside = json.loads(done.stdout)["results"][0]["set_aside"]
    assert set_aside["protection"] in protections
    assert set_aside["paths"] == ["data/rows", "log.txt", "run/last.pt", "run/logs", "run/older"]
    assert {Path(n).read_text() for n in ("log.txt", "run/last.pt", "run/logs/old.txt")} == {"kept"}
