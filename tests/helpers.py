"""Small tools that tests in several folders need."""

import os
import re
import socket
import subprocess
import sys
import time
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from bench_lib.core.catalogue import WORKLOADS, targets

MEDIA = ("audio", "video")
"""The workloads that need the optional decoders, and are tested in media/."""
OWN_WORKLOADS = [name for name in WORKLOADS if name not in MEDIA]
OWN_TARGETS = [
    t
    for t in targets()
    if t.endswith(("/torch", "/accelerate", "/batched", "/compiled")) and not t.startswith(MEDIA)
]
"""The other libraries are tested in league/."""
LOADERS = Path(__file__).with_name("loaders.py")


def target(function):
    return f"{LOADERS}:{function}"


def git(folder, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *author, "-c", "commit.gpgsign=false", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    """Write and commit the files, making the repository if need be. Returns the hash."""
    write_files(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "change")
    return git(folder, "rev-parse", "HEAD").strip()


def bare_environment(folder, *others):
    """Make an environment of torch, NumPy, `others` and their needs. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    wanted = [Requirement(name) for name in ("torch", "numpy", *others)]
    for requirement in wanted:
        library = metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (packages / name).is_symlink():
                (packages / name).symlink_to(library.locate_file(name))
        extras = [{"extra": extra} for extra in ("", *requirement.extras)]
        for other in map(Requirement, library.requires or []):
            if other not in wanted and (
                not other.marker or any(map(other.marker.evaluate, extras))
            ):
                wanted.append(other)
    return packages


def assert_nothing_private(saved, folder):
    text = saved.read_text()
    assert str(folder) not in text
    assert sys.prefix not in text
    assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", text)


def outside_pytest():
    """The environment without pytest's marks: under xdist's, pytest-benchmark does not time."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


def wait_for(condition, limit_s=60):
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


END, UNKNOWN = 0, 1


def save_tokenizer(folder):
    """A real tokenizer of whole words, in which `w7` has the id 7."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {"<end>": END, "<unknown>": UNKNOWN} | {f"w{i}": i for i in range(2, 100)}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>").save_pretrained(folder)
    return folder


def allows_overlays():
    """Ask util-linux, so that a fault of ours cannot pass for a refusal."""
    mount = ["unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/mnt"]
    return subprocess.run(mount, capture_output=True).returncode == 0
