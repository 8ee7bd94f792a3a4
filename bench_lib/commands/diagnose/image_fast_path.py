"""Recommends `ImageBatches` to a loader that crops a folder of classes, if it is seen to gain."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ...agent.images.readings import ImageRecipe
from ...agent.images.requests import FindRecipe, UseImageBatches
from ...core.model import Case, Cause, Remedy
from ...core.options import Options
from ...errors import LoaderError, UnsupportedError, UsageError
from ...runner.handle import Subject, TrialHandle
from .fix_validator import FixValidator
from .profile import Profile

_NOT_THE_SAME = (
    "it is another dataset, whose values were not compared with yours, and its gain leaves out "
    "normalising and any step of your own code beyond a crop and a flip"
)
_ITS_CROPS = {
    "random": "It crops 8 to 100% of an image and flips half: set `scale` and `flip` to yours.",
    "centre": "It keeps the middle 87.5% of the shorter side: set `resize` to yours.",
}
"""A dataset is only seen to be random or steady. Its own crop may be another, or no crop."""


def with_image_fast_path(
    causes: Sequence[Cause], profile: Profile, validator: FixValidator
) -> list[Cause]:
    """Return the causes with the recommendation or, if its gain is unproven, with why it is."""
    computing = next((cause for cause in causes if cause.code == "fetch-computes"), None)
    subject = validator.subject
    # The other loader would be spared a simulated delay or a transfer.
    comparable = not subject.case.settings.keys() & {"latency", "device"}
    has_images = any(len(field.shape) == 4 for field in profile.raw.batches.fields)
    if not (computing and comparable and has_images and (recipe := _recipe(subject))):
        return list(causes)
    ratio, remarks = validator.gain_of(_using(recipe, subject), {"dataset": "ImageBatches"})
    if ratio is None:
        remarked = replace(computing, fix=" ".join([computing.fix, *remarks]))
        return [remarked if cause is computing else cause for cause in causes]
    message = (
        f"The dataset makes square images of {recipe.size} pixels from a folder of classes, "
        "which ImageBatches of bench_lib.loading does faster."
    )
    remedy = Remedy({}, _line(recipe), ratio, unchecked=_NOT_THE_SAME)
    return [*causes, Cause("slow-images", "warning", message, _advice(recipe), remedy=remedy)]


def _recipe(subject: Subject) -> ImageRecipe | None:
    try:
        with subject.start() as trial:
            return trial.request(FindRecipe()).recipe
    except (LoaderError, UnsupportedError, UsageError):
        return None  # The dataset runs only in its workers, or ImageBatches refuses the folder.


def _using(recipe: ImageRecipe, subject: Subject) -> Subject:
    """Return the subject with `ImageBatches` in its trials: same interpreter, same sandbox."""

    @contextmanager
    def start(case: Case, options: Options) -> Iterator[TrialHandle]:
        with subject.start_trial(case, options) as trial:
            trial.request(UseImageBatches(recipe))
            yield trial

    return replace(subject, start_trial=start).with_options(sample_field=None)


def _advice(recipe: ImageRecipe) -> str:
    advice = (
        f"{_ITS_CROPS[recipe.crop]} "
        "Its batches hold `image`, as uint8, and `label`, by the sorted names of the folders. Call "
        "ImageBatches.normalise on the device. With cache='decoded', it decodes only once."
    )
    if recipe.samples != recipe.images:
        advice += (
            f" Your dataset has {recipe.samples:,} samples and the folder {recipe.images:,} "
            "images, so give the Subset the indices of yours; `path(index)` names each file."
        )
    return advice


def _line(recipe: ImageRecipe) -> str:
    source = f"ImageBatches({recipe.folder!r}, {recipe.size}, crop={recipe.crop!r})"
    if recipe.samples != recipe.images:
        source = f"Subset({source}, indices)"
    return f"DataLoader({source}, ..., collate_fn=CompactCollate(precollated))"
