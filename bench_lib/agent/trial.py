"""The trial process. It sets itself up as the user's script would be, then serves requests."""

import faulthandler
import multiprocessing.util
import os
import random
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.model import Case
from ..core.options import Options
from ..core.scripts import LOADER_KEY
from ..core.settings import Settings
from ..system import forking, reaper, scratch
from ..system.heap import shuffle_heap
from ..system.stack_dumps import dump_stacks_on_request
from ..system.threads import in_main_thread
from . import targets, wire
from .checkout import import_from
from .dispatcher import Dispatcher
from .endpoint import use_endpoint
from .failures import classify
from .fork_loop import serve_forks
from .forks import note_threads_at_fork
from .rendezvous import Place, take_place
from .requests import decode
from .targets import Build

if TYPE_CHECKING:
    from .script.taken import Taken

HOSTING = "hosting"
"""What a trial replies, once prepared, if it has become the host of a script's trials."""


def main(connection: "Connection[Any, Any]", spec: dict[str, Any]) -> None:
    case = Case(spec["target"], spec["settings"])
    folder = Path(spec["folder"])
    _become_a_fresh_process(folder, keep_temporary_files=not case.built_in)
    _reseed()
    with _reporting(connection):
        if spec["endpoint"]:
            use_endpoint(spec["endpoint"])
        sys.path[1:1] = [path for path in spec["path"] if path not in sys.path]
        os.chdir(spec["working_folder"])
        top = Path("/")
        if spec["sandbox"]:
            from .sandbox.entry import enter

            case, top = enter(spec["sandbox"], case, folder, _own_folders(spec))
        if project := spec["project"]:
            # A gate leaves nothing in the user's tree, not even __pycache__.
            sys.dont_write_bytecode = True
            os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
            import_from(Path(project), top / project.lstrip("/"))
        sys.argv = [case.target]
        threads = os.environ.get("OMP_NUM_THREADS")
        if spec["place"]:
            take_place(Place(**spec["place"]))
        if case.script:
            from .script.takeover import Takeover

            which = case.settings.get(LOADER_KEY)
            Takeover(
                case.script,
                None if which is None else str(which),
                on_taken=partial(_serve_script, connection, spec, threads),
                on_error=partial(_fail, connection),
            ).run(folder)
        targets.preload_as_a_script_would(case)
        build = targets.prepare(case)
        _follow_thread_setting(threads)
        _serve(connection, spec, build)


def _own_folders(spec: dict[str, Any]) -> list[Path]:
    """Return the fork server's folder, and that in which local ranks meet."""
    folders = [Path(spec["folder"]).parent]
    if spec["place"] and not spec["place"]["launched"]:
        folders.append(Path(spec["place"]["meeting"]).parent)
    return folders


def _serve(connection: "Connection[Any, Any]", spec: dict[str, Any], build: Build) -> NoReturn:
    case = Case(spec["target"], spec["settings"])
    options = wire.rebuild(Options, spec["options"])
    dispatcher = Dispatcher(case, options, build, lambda: wire.send(connection, alive=True))
    wire.send(connection, reply=None)
    while True:
        wire.send(connection, reply=decode(wire.receive(connection)).serve(dispatcher))


def _serve_script(
    connection: "Connection[Any, Any]", spec: dict[str, Any], threads: str | None, taken: "Taken"
) -> NoReturn:
    """Be the trial or, where that is safe, fork all of them, so that the script starts once."""
    with _reporting(connection):
        _follow_thread_setting(threads)
        # The script's S3 client is bound to this trial's endpoint.
        if spec["place"] or spec["endpoint"] or not _can_host(connection):
            _serve(connection, spec, taken.prepare(_loader_settings(spec)))
        random_state = random.getstate()

        def run_trial(own: "Connection[Any, Any]", own_spec: dict[str, Any]) -> None:
            _become_a_fresh_process(Path(own_spec["folder"]), keep_temporary_files=True)
            with _reporting(own):
                forking.reopen_files()
                random.setstate(random_state)  # Python reseeds it in a fork.
                _serve(own, own_spec, taken.prepare(_loader_settings(own_spec)))

        wire.send(connection, reply=HOSTING)
        serve_forks(connection, run_trial)


def _can_host(connection: "Connection[Any, Any]") -> bool:
    torch = sys.modules["torch"]
    uses_device = torch.cuda.is_initialized() or torch.xpu.is_initialized()
    return not uses_device and forking.forks_are_independent([connection.fileno()])


def _loader_settings(spec: dict[str, Any]) -> Settings:
    return {key: value for key, value in spec["settings"].items() if key != LOADER_KEY}


@contextmanager
def _reporting(connection: "Connection[Any, Any]") -> Iterator[None]:
    """Report an error to the supervisor, and exit."""
    os.set_inheritable(connection.fileno(), False)
    try:
        yield
    except BaseException as raised:
        try:
            # torch raises from this signal when a worker dies, which would cut the report short.
            while in_main_thread() and signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
                with suppress(RuntimeError):
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _fail(connection, classify(raised))
        finally:
            os._exit(1)  # A script that was taken over must never go on.


def _fail(connection: "Connection[Any, Any]", error: Exception) -> NoReturn:
    detail = getattr(error, "detail", "")
    with suppress(OSError):
        wire.send(connection, error=type(error).__name__, reason=str(error), detail=detail)
    os._exit(1)


def _become_a_fresh_process(folder: Path, keep_temporary_files: bool) -> None:
    os.setsid()
    reaper.adopt_orphans()
    shuffle_heap()
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    output = os.open(folder / "output", flags)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(output)
    dump_stacks_on_request(os.open(folder / "stacks", flags))
    note_threads_at_fork(folder)
    # A killed process cannot remove its temporary files, so they go where the server will.
    scratch.keep_under(folder)
    tempfile.tempdir = str(folder)
    multiprocessing.util.get_temp_dir()
    if keep_temporary_files:
        tempfile.tempdir = None


def _reseed() -> None:
    """Every fork of the server would otherwise draw the same "random" numbers."""
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _follow_thread_setting(before: str | None) -> None:
    """A script may set OMP_NUM_THREADS ahead of importing torch, which is here too late."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted != before and wanted.isdigit() and int(wanted) > 0:
        sys.modules["torch"].set_num_threads(int(wanted))
