"""A watched script's generators and compiled functions behave as they do unwatched."""

import inspect
import runpy

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.utils.data import DataLoader

GENERATOR = """
def batches(log):
    size = 1
    try:
        while size:
            try:
                size = yield torch.zeros(size)
            except KeyError:
                size = 7
            size = 1 if size is None else size
        return "done"
    finally:
        log.append("closed")

class Feed:
    def __iter__(self):
        return (yield from batches(self.log))

class HandsOut:
    def __iter__(self):
        return batches(self.log)

class Shares:
    def __iter__(self):
        return self.generator

DataLoader(range(4))
"""
COMPILED = """
class Outputs:
    def __init__(self, *parts):
        self.parts = parts

    def __iter__(self):
        return iter(self.parts)

class Doubled:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        for item in self.items:
            yield item * 2

def get_batch(size=4):
    return torch.ones(size) * 3

def get_listed():
    torch._dynamo.graph_break()
    return torch.ones(4) * 3

loader = DataLoader(torch.arange(48.0), 4)
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.01)

def unpacks(x):
    low, high = Outputs(x - 1, x + 1)
    return sum(Doubled([low, high])).sum()

def whole_graph(compile):
    step = compile(unpacks, fullgraph=True)
    return [step(x) for x in loader]

def inlined_function(compile):
    step = compile(lambda: get_batch().sum(), fullgraph=True)
    return [step() for _ in range(12)]

def compiled_function(compile):
    step = compile(get_batch, fullgraph=True)
    return [step().sum() for _ in range(12)]

def function_with_a_break(compile):
    step = compile(lambda: (get_listed() + 1).sum())
    return [step() for _ in range(12)]

def draws_within(compile):
    batches = iter(loader)
    step = compile(lambda: (next(batches) + 1).sum())
    return [step() for _ in range(12)]

def loops_within(compile):
    def epoch():
        return [(x + 1).sum() for x in Doubled(loader)]
    return compile(epoch)()

def trains_within(compile):
    def step(x):
        loss = (weight * x).sum()
        loss.backward()
        optimizer.step()
        return loss.detach()
    step = compile(step)
    return [step(x) for x in loader]
"""


@pytest.fixture
def run(tmp_path):
    def run(source):
        script = tmp_path / "train.py"
        script.write_text("import torch\nfrom torch.utils.data import DataLoader\n" + source)
        return runpy.run_path(str(script))

    return run


def start(script, name, log):
    if name == "batches":
        return script[name](log)
    feed = script[name]()
    feed.log = log
    return iter(feed)


@pytest.mark.parametrize("name", ["batches", "Feed", "HandsOut"])
def test_the_whole_generator_protocol(watching, run, name):
    log = []
    with watching(loader="batches" if name == "batches" else None):
        script = run(GENERATOR)
        feed = start(script, name, log)
        assert inspect.isgenerator(feed)
        sizes = [len(next(feed)), len(feed.send(4)), len(feed.throw(KeyError)), len(next(feed))]
        assert sizes == [1, 4, 7, 1]
        with pytest.raises(StopIteration, match="done"):
            feed.send(0)

        next(feed := start(script, name, log))
        with pytest.raises(OSError, match="unhandled"):
            feed.throw(OSError("unhandled"))

        next(feed := start(script, name, log))
        feed.close()
        assert log == ["closed"] * 3
    assert [loader.batches for loader in watching.loaders] == ([6] if name == "batches" else [])


def test_a_generator_that_outlasts_a_loop_is_not_closed_by_it(watching, run):
    with watching():
        script = run(GENERATOR)
        shares = script["Shares"]()
        shares.generator = script["batches"](log := [])
        for _ in range(2):
            for _ in shares:
                break
        assert (iter(shares) is shares.generator, log) == (True, [])


def test_a_wrapper_whose_iter_hands_out_a_new_generator_is_timed(watching, run, spend):
    source = "class Slow:\n    def __iter__(self): return (self.work() for _ in self.loader)\n"
    with watching():
        slow = run(source + "DataLoader(range(4))")["Slow"]()
        slow.loader, slow.work = DataLoader(range(50)), lambda: spend(0.01)
        for _ in slow:
            spend(0.03)
    assert watching.loaders[0].wait_share == pytest.approx(0.25, abs=0.005)


@pytest.mark.filterwarnings("error:Dynamo does not know")
@pytest.mark.parametrize(
    ("name", "loader", "batches"),
    [
        ("whole_graph", None, [12]),
        ("inlined_function", "get_batch", []),
        ("compiled_function", "get_batch", [12]),
        ("function_with_a_break", "get_listed", [12]),
        ("draws_within", None, [12]),
        ("loops_within", None, [12]),
        ("trains_within", None, [12]),
    ],
)
@pytest.mark.parametrize("flags", [{"steps": 100}, {"world_size": 2}], ids=["limited", "a rank"])
def test_compiled_code_gives_the_same_graphs_and_results(
    watching, run, name, loader, batches, flags
):
    def outcome(script):
        torch.compiler.reset()
        counter = CompileCounter()
        results = script[name](lambda f, **flags: torch.compile(f, backend=counter, **flags))
        return torch.stack(results).tolist(), counter.frame_count, counter.op_count

    alone = outcome(run(COMPILED))
    with watching(loader=loader, **flags):
        watched = outcome(run(COMPILED))
    assert (watched, watching.faults) == (alone, [])
    assert [loader.batches for loader in watching.loaders] == batches
