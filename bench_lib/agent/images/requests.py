"""The requests that concern `ImageBatches`."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module

from ..dispatcher import Dispatcher
from ..requests import Request
from .readings import CacheNotice, Found, ImageRecipe


@dataclass(frozen=True)
class FindRecipe(Request[Found]):
    """Build the loader, and see from a few samples whether it crops a folder of classes."""

    time_limit = "build"

    def serve(self, trial: Dispatcher) -> Found:
        from .recipe import recipe_of

        # The built-in workload fixes each image's crop, but stands for a random one.
        return Found(recipe_of(trial.build(), surely_random=trial.case.built_in))


@dataclass(frozen=True)
class UseImageBatches(Request[None]):
    """Have this trial's later requests run `ImageBatches`, not the user's dataset."""

    recipe: ImageRecipe

    def serve(self, trial: Dispatcher) -> None:
        from .recipe import fast_loader

        trial.build = partial(fast_loader, self.recipe)


@dataclass(frozen=True)
class SizeUpCache(Request[CacheNotice]):
    """Ask `images/batched`, while it has no cache, what one would write."""

    time_limit = "build"

    def serve(self, trial: Dispatcher) -> CacheNotice:
        # By its absolute name: in a gate this is another revision's package, not this one.
        plan, _ = import_module("bench_lib.backends").plan_of(
            trial.case.target, trial.case.settings
        )
        return CacheNotice(plan.batches({}).cache_notice())
