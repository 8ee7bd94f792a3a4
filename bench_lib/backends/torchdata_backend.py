"""torchdata: its StatefulDataLoader, or a pipeline of its nodes."""

from collections.abc import Callable, Iterable
from typing import Any

from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

from ..errors import UnsupportedError
from ..workloads.base import Options, Plan
from .peers import DATALOADER_ONLY, Epochs, batch_fetcher, batch_sampler, peer_plan, seeded
from .torch_backend import worker_arguments


def prepare(plan: Plan, options: Options) -> Callable[[], Iterable[Any]]:
    as_nodes = options["api"] == "nodes"
    plan, delivery = peer_plan(plan, options, DATALOADER_ONLY if as_nodes else ())
    if options["threads"] and not as_nodes:
        raise UnsupportedError("StatefulDataLoader has no threads; use api=nodes")
    if options["threads"] and options["num_workers"]:
        raise UnsupportedError("a ParallelMapper has threads or processes, not both")
    return lambda: delivery.wrap((_nodes if as_nodes else _stateful)(plan, options))


def _stateful(plan: Plan, options: Options) -> Any:
    return StatefulDataLoader(
        plan.dataset(),
        options["batch_size"],
        shuffle=plan.shuffle_seed is not None,
        drop_last=options["drop_last"],
        collate_fn=plan.collate,
        generator=seeded(plan),
        **worker_arguments(options),
    )


def _nodes(plan: Plan, options: Options) -> Epochs:
    """As torchdata's guide for moving from the DataLoader has it: one task for each batch."""
    dataset: Any = plan.dataset()
    fetch = batch_fetcher(dataset, plan)
    workers = options["threads"] or options["num_workers"]

    def pipeline(epoch: int) -> Any:
        node = nodes.SamplerWrapper(batch_sampler(plan, options, len(dataset), epoch))
        method = "process" if options["num_workers"] else "thread"
        node = nodes.ParallelMapper(node, fetch, workers, in_order=True, method=method)
        return nodes.Loader(nodes.Prefetcher(node, 2 * workers) if workers else node)

    return Epochs(pipeline, len(dataset), options, None if workers else 0)
