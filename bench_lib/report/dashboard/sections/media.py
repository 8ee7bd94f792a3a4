"""Images, audio and video: the built-in cases, and the studies of image loaders."""

from ....core import units
from .. import cells
from ..blocks import Block, Card, Cards, Cell, Fields, HtmlTable, Row, Section, Tags
from ..image_studies import ImageSide, ImageStudy, Speed
from ..metric_tables import metric_table
from ..series import Collected

_KINDS = {
    "images": "A sample is one image: decoded, cropped and flipped.",
    "audio": "A sample is one clip. Audio s/s counts the seconds of sound, without padding.",
    "video": "A sample is one clip. Frames/s counts its frames, without padding.",
}
_METRICS = ("audio s/s", "frames/s", "CPU per 1,000", "first batch", "peak memory")
_STUDIES = {"cost": "without workers", "peers": "on every core"}


def blocks(collected: Collected) -> list[Block]:
    images, *others = (
        metric_table(
            kind.capitalize(), intro, [s for s in collected.current if s.loader == kind], _METRICS
        )
        for kind, intro in _KINDS.items()
    )
    cards = [
        _card(study, size, sides)
        for study in collected.image_studies
        for size, sides in study.sizes.items()
        if sides
    ]
    intro = "The same JPEGs, cropped and flipped by each loader in turn. The first is the baseline."
    return [images, Cards("Image loaders", cards, intro), *others]


def _card(study: ImageStudy, size: str, sides: dict[str, ImageSide]) -> Card:
    named = {name.replace("`", ""): side for name, side in sides.items()}
    baseline = next(iter(named))
    rows = [
        Row([Cell(name), *(_speed(s, name == baseline) for s in (side.seconds, side.cpu_s))])
        for name, side in named.items()
    ]
    exports: list[Fields] = [
        {
            "study": study.name,
            "size": size,
            "loader": name,
            "baseline": baseline,
            "images_per_s": side.seconds.rate,
            **cells.exported_estimate("ratio", side.seconds.ratio),
            "images_per_cpu_s": side.cpu_s.rate,
            **cells.exported_estimate("cpu_ratio", side.cpu_s.ratio, "cpu_"),
            "machine": study.machine,
        }
        for name, side in named.items()
    ]
    return Card(
        f"JPEGs of {size}, {_STUDIES.get(study.name, study.name)}",
        Cell(f"{study.machine} · {cells.counted(study.cores, 'core')}"),
        Tags("images", study.machine, "study"),
        None,
        f"Ratios are over: {baseline}.",
        tables=[HtmlTable("Figures", ["Loader", "Images/s", "Images a CPU second"], rows)],
        exports=exports,
    )


def _speed(speed: Speed, is_baseline: bool) -> Cell:
    ratio = "the baseline" if is_baseline else cells.ratio(speed.ratio)
    return cells.number(speed.rate, units.rate, ratio)


SECTION = Section("media", "Media", "How fast do images, audio and video load?", blocks)
