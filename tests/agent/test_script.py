"""`--script`, as it is typed, on scripts that need nothing but torch."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest

import bench_lib
from bench_lib.core.privacy import scrub
from bench_lib.core.scripts import Script, parse_script, script_label
from bench_lib.core.selection import select_cases
from bench_lib.core.wording import as_flags
from bench_lib.errors import UsageError

SCRIPTS = Path(__file__).parents[1] / "scripts"
PLAIN = SCRIPTS / "plain_loop.py"
PRELUDE = """\
import sys, torch
from pathlib import Path
from torch.utils.data import DataLoader

def log(word):
    with open(Path(__file__).with_suffix(".log"), "a") as file:
        print(word, file=file)

log("start")
"""


@pytest.fixture
def script(tmp_path, shared_servers):
    def write(body):
        path = tmp_path / "train.py"
        path.write_text(PRELUDE + textwrap.dedent(body))
        return path

    return write


def logged(path):
    return path.with_suffix(".log").read_text().split()


def entries(finished):
    assert finished.returncode == 0, finished.stderr
    document = json.loads(finished.stdout)
    return document.get("results") or document.get("comparisons") or [document]


@pytest.mark.parametrize(
    "arguments", [(), ("--lr", "1e-3"), ("x=[a=1]", "it's", "a b", "y=[b=2]"), ("--at", "a.py:f")]
)
@pytest.mark.parametrize("loader", [None, "2", "data.py:31", "get_batch"])
def test_a_label_is_a_valid_target(arguments, loader):
    command = Script(str(PLAIN), arguments).target.removeprefix("script:")
    [case] = select_cases([script_label(f"python3 -u {command}", loader)], {"num_workers": [2]})
    assert case.script == Script(str(PLAIN), arguments)
    assert str(case.settings.get("loader")) == str(loader)
    assert select_cases([case.label], {}) == [case]


def test_a_module_called_script_still_names_a_function():
    assert select_cases(["script:make_loader"], {})[0].script is None


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("torchrun --nproc-per-node 2 train.py", "give --ranks N"),
        ("SEED=1 train.py", "set SEED for dlbench itself"),
        ("train.py 'open", "no closing quotation"),
        ("", "a script is written"),
    ],
)
def test_a_command_line_that_cannot_run_is_explained(command, message):
    with pytest.raises(UsageError) as raised:
        parse_script(command)
    assert message in as_flags(str(raised.value))


def test_credentials_in_a_label_are_masked_wherever_they_recur():
    label = script_label("train.py --api-key hunter22 '--password=open sesame' --lr 3", "2")
    stored = scrub({"label": label, "detail": "refused hunter22 and open sesame"})
    assert not {"hunter22", "open", "sesame"} & set(str(stored).replace("'", " ").split())
    assert stored["label"].endswith("--lr 3[loader=2]")
    assert scrub(stored) == stored


@pytest.mark.slow
def test_one_start_serves_every_trial_and_setting_and_no_step_runs(script, dlbench_here):
    path = script("""
        torch.randn(600, 600).exp().sum()  # This starts OpenMP's threads.
        def collate(rows):
            torch.ones(600, 600).exp()
            return torch.tensor(rows)
        for batch in DataLoader(range(int(sys.argv[1])), 8, collate_fn=collate):
            log("step")
    """)
    flags = "--set", "num_workers=0,1", "--budget", 0.1, "--json", "--no-save"
    results = entries(dlbench_here("run", "--script", f"{path} 40", *flags, "--allow-writes"))
    assert [(result["status"], result["workers"]) for result in results] == [("ok", 0), ("ok", 1)]
    assert {trial["epoch_samples"] for trial in results[0]["trials"]} == {40}
    assert "train.py:15" in results[0]["warnings"][0]
    assert logged(path) == ["start"]


@pytest.mark.parametrize(
    "loop", ["loader", "enumerate(loader)", "tqdm(loader)", "zip(range(9), loader)", "cycle()"]
)
def test_a_script_with_workers_starts_once_and_without_them(script, loop):
    path = script(f"""
        from tqdm import tqdm
        def cycle():
            while True:
                yield from loader
        loader = DataLoader(range(40), 8, num_workers=1, worker_init_fn=lambda _: log("worker"))
        for batch in {loop}:
            log("step")
    """)
    result = bench_lib.measure(f"script:{path}", {"num_workers": 0}, budget=0.1, allow_writes=True)
    assert (result.status, logged(path)) == ("ok", ["start"])


def test_an_iterator_that_is_kept_for_later_is_not_taken(script):
    path = script("""
        later = iter(DataLoader(range(16), 8))
        for batch in DataLoader(range(40), 8):
            next(later)
    """)
    assert bench_lib.measure(f"script:{path}", budget=0.1).trials[0].epoch_samples == 40


def test_a_script_with_a_thread_starts_anew_for_each_trial(script):
    path = script("""
        import threading, time
        threading.Thread(target=time.sleep, args=(600,)).start()
        next(iter(DataLoader(range(40), 8)))
    """)
    assert bench_lib.measure(f"script:{path}", budget=0.1, allow_writes=True).status == "ok"
    assert logged(path) == ["start"] * 3


def test_trials_do_not_share_a_files_position(script):
    path = script("""
        Path(__file__).with_name("data").write_bytes(bytes(range(200)))
        data = open(Path(__file__).with_name("data"), "rb", buffering=0)
        class Stream(torch.utils.data.IterableDataset):
            position = 0
            def __iter__(self):
                for _ in range(40):
                    assert data.tell() == self.position
                    self.position = data.seek((self.position + 1) % 197)
                    yield self.position
        next(iter(DataLoader(Stream(), 4)))
    """)
    assert bench_lib.measure(f"script:{path}", budget=0.1, allow_writes=True).status == "ok"
    assert logged(path) == ["start"]


@pytest.mark.parametrize("start", ["iter(self.loader)", "self.early"])
def test_the_outermost_loader_is_taken_but_no_progress_bar(script, start):
    path = script(f"""
        from tqdm import tqdm
        class Halves:
            def __init__(self, loader):
                self.loader = loader
                self.early = iter(loader) if "early" in {start!r} else None
            def __iter__(self):
                yield from (batch[::2] for batch in {start})
                self.early = iter(self.loader)
        for batch in tqdm(Halves(DataLoader(range(40), 8))):
            log("step")
    """)
    assert bench_lib.measure(f"script:{path}", budget=0.1).trials[0].epoch_samples == 20


@pytest.mark.parametrize("which", [2, "plain_loop.py:{line}"])
@pytest.mark.slow
def test_a_later_loader_can_be_picked(which, shared_servers):
    lines = enumerate(PLAIN.read_text().splitlines(), 1)
    line = next(number for number, text in lines if "validation_loader = " in text)
    result = bench_lib.measure(
        f"script:{PLAIN}", {"loader": str(which).format(line=line)}, budget=0.1
    )
    assert result.trials[0].epoch_samples == 32


@pytest.mark.slow
def test_a_function_is_called_as_the_script_first_calls_it(dlbench_here):
    flags = "--script", SCRIPTS / "get_batch_loop.py", "--budget", 0.1, "--json", "--no-save"
    [result] = entries(dlbench_here("run", *flags, "--loader", "get_batch"))
    assert "The batches come from get_batch('train')." in result["warnings"]
    assert all(trial["samples"] % 4 == 0 for trial in result["trials"])
    refused = dlbench_here("run", *flags, "--loader", "get_batch", "--set", "num_workers=2")
    assert (refused.returncode, "is a function and no" in refused.stderr) == (2, True)
    ended = dlbench_here("run", *flags)
    assert (ended.returncode, "--loader get_batch" in ended.stderr) == (2, True)


def test_a_script_that_ends_first_lists_its_loaders(script):
    path = script("for rows in (8, 16): list(DataLoader(range(rows)))")
    with pytest.raises(UsageError, match=r"ended before it drew from loader 3\. --loader.* 2 \("):
        bench_lib.measure(f"script:{path}", {"loader": 3})


@pytest.mark.parametrize(
    ("body", "cause", "detail"),
    [
        ("raise KeyError('lr')", "KeyError: 'lr'", "train.py"),
        ("import argparse; argparse.ArgumentParser().parse_args()", "exited with 2", "--wrong"),
    ],
)
def test_a_script_that_fails_first_shows_why(script, body, cause, detail):
    result = bench_lib.measure(f"script:{script(body)} --wrong")
    assert result.status == "failed"
    assert cause in result.reason and "--loader" not in result.reason and detail in result.detail


SPAWNING = """
    def train(rank):
        torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
        sampler = torch.utils.data.DistributedSampler(range(40))
        for batch in DataLoader(range(40), 4, sampler=sampler):
            log("step")
    torch.multiprocessing.spawn(train, nprocs=2)
"""


def test_a_script_may_not_launch_ranks_unseen(script):
    with pytest.raises(UsageError, match="2 ranks of its own"):
        bench_lib.measure(f"script:{script(SPAWNING)}")


@pytest.mark.slow
def test_a_script_that_spawns_its_ranks_runs_on_ours(script):
    path = script(SPAWNING)
    audit = bench_lib.audit(f"script:{path}", ranks=2, allow_writes=True)
    assert (audit.status, audit.samples) == ("ok", 40)
    assert "step" not in logged(path)


@pytest.mark.slow
def test_spawned_workers_find_the_scripts_classes(shared_servers):
    settings = {"num_workers": 1, "start_method": "spawn", "persistent_workers": True}
    result = bench_lib.measure(f"script:{PLAIN}", settings, budget=0.1)
    assert result.status == "ok", result.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("compare", "--set", "num_workers=0,1", "--budget", 0.5),
        ("audit",),
        ("diagnose", "--budget", 1),
        ("tune", "--set", "num_workers=0,1", "--budget", 2),
    ],
    ids=lambda command: command[0],
)
def test_every_command_takes_a_script(command, dlbench_here, tmp_path):
    finished = dlbench_here(*command, "--script", f"{PLAIN} --api-key hunter22", "--json")
    assert [entry["status"] for entry in entries(finished)] == ["ok"]
    [saved] = (tmp_path / "results").glob("*/*.json")
    assert "hunter22" not in saved.read_text() + finished.stdout + finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["train.py", "delay.txt"])
def test_a_gate_runs_the_bases_script_and_config(changed, dlbench, tmp_path):
    (tmp_path / "delay.txt").write_text("0.001")
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
            import sys, time, torch
            delay = max(float(open(sys.argv[1]).read()), 0.001)
            collate = lambda rows: time.sleep(delay) or torch.tensor(rows)
            next(iter(torch.utils.data.DataLoader(range(80), 4, collate_fn=collate)))
        """)
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], cwd=tmp_path, check=True)
    file = tmp_path / changed
    file.write_text(file.read_text().replace("0.001", "0.02"))
    flags = "--base", "HEAD", "--budget", 1, "--no-audit", "--json"
    finished = dlbench("gate", "--script", "train.py delay.txt", *flags)
    assert finished.returncode == 1, finished.stderr
    assert json.loads(finished.stdout)["comparisons"][0]["ratio"]["value"] < 0.5
