"""Advice for the usual ways in which a library makes a stage slow.

Each needs two pieces of evidence: the stage's time is in that library, and it is used in that way.
"""

from math import prod

from ...core.units import size
from . import source_lines
from .hot_lines import NOTABLE_SHARE, passes_through, share_in
from .media_causes import media_cause
from .profile import Profile

_FAR_LARGER = 4
_MANY_FIELDS = 32
"""Few batches have this many fields of one number a sample, unless a list was taken apart."""
_ROW_ACCESS = (
    *("Indexer.__getitem__", "DataFrame.__getitem__", "Series.__getitem__"),
    *("NDFrame.__getattr__", "NDFrame.xs", "DataFrame.iterrows"),
)
_TENSOR_MAKERS = {"torch.tensor", "torch.as_tensor", "torch.Tensor", "tensor"} | {
    f"torch.{kind}Tensor" for kind in ("Float", "Long", "Int")
}


def needless_work(profile: Profile, stage: str) -> str | None:
    """Return advice for work that delivers nothing, and so is a fault however quick a sample is."""
    return whole_column(profile, stage) or _frame_rows(profile, stage)


def whole_column(profile: Profile, stage: str) -> str | None:
    """Return advice if each sample converts all rows of something, to take a few of them."""
    clues = profile.raw.clues
    delivered = any(clues.whole_rows in field.shape for field in profile.raw.batches.fields)
    if clues.whole_read and not delivered and stage != "collate":
        by = f"{clues.whole_read} goes through all {clues.whole_rows:,} rows"
    elif name := next(
        source_lines.whole_copies(source_lines.native_hot_line(profile, stage)), None
    ):
        by = f"{name}() goes through all rows before a few are taken"
    else:
        return None
    return (
        f"A whole column is converted for each sample: {by}. Index the rows first, as in "
        "table[i][name], or convert the column once, when the dataset is built."
    )


def _frame_rows(profile: Profile, stage: str) -> str | None:
    in_pandas = share_in(profile.raw.recording.stacks, stage, "pandas") > NOTABLE_SHARE
    # A table that is read or reshaped for each sample cannot be turned into arrays beforehand.
    if not (
        in_pandas
        and passes_through(profile.raw.recording.stacks, stage, *_ROW_ACCESS, outermost=True)
    ):
        return None
    return (
        "The time goes on pandas row access: each .iloc, .loc or [] builds a new Series or frame. "
        "Take the columns out once with to_numpy(), when the dataset is built, and index those."
    )


def collate_cause(profile: Profile) -> str | None:
    """Return advice for a collate that goes through its input number by number."""
    scalars = sum(len(field.shape) == 1 for field in profile.raw.batches.fields)
    if in_default_collate(profile) and scalars >= _MANY_FIELDS:
        return (
            f"The default collate makes {scalars:,} tensors of one number a sample, as it does of "
            "a list. Return those numbers as one array."
        )
    if (
        makers := source_lines.calls(source_lines.native_hot_line(profile, "collate"))
        & _TENSOR_MAKERS
    ):
        return (
            f"{min(makers)} reads a list number by number. Have the dataset return arrays, and "
            "stack them whole, as in torch.from_numpy(np.stack(rows))."
        )
    return None


def in_default_collate(profile: Profile) -> bool:
    return passes_through(profile.raw.recording.stacks, "collate", "default_collate")


def known_cause(profile: Profile, stage: str) -> str | None:
    """Return advice for the library in which a stage spends most time, if any is known."""
    if advice := needless_work(profile, stage) or media_cause(profile, stage):
        return advice
    advisers = {
        "h5py": _hdf5_chunks,
        "PIL": _large_images,
        "datasets": _table_rows,
        "transformers": _transformers,
    }
    shares = {name: share_in(profile.raw.recording.stacks, stage, name) for name in advisers}
    for library in sorted(shares, key=lambda name: -shares[name]):
        if shares[library] > NOTABLE_SHARE and (advice := advisers[library](profile, stage)):
            return advice
    return None


def _hdf5_chunks(profile: Profile, _: str) -> str | None:
    clues = profile.raw.clues
    if clues.hdf5_chunk_bytes <= _FAR_LARGER * clues.hdf5_read_bytes:
        return None
    return (
        f"Each read of {size(clues.hdf5_read_bytes)} makes h5py decompress an HDF5 chunk of "
        f"{size(clues.hdf5_chunk_bytes)}. Write the file with one sample in a chunk, as in "
        "chunks=(1, ...), or read neighbouring samples together."
    )


def _large_images(profile: Profile, _: str) -> str | None:
    decoded = profile.raw.clues.decoded_size
    images = [field for field in profile.raw.batches.fields if len(field.shape) >= 3]
    if not (decoded and images):
        return None
    shape = max(images, key=lambda field: field.bytes).shape
    height, width = shape[-3:-1] if shape[-1] <= 4 else shape[-2:]
    if prod(decoded) <= _FAR_LARGER * width * height:
        return None
    return (
        f"PIL decodes images of {decoded[0]} x {decoded[1]} pixels, and {width} x {height} are "
        "delivered. Store them nearer that size or, for JPEG, call image.draft('RGB', size) "
        "before the image is used, which decodes at up to an eighth of the scale."
    )


def _table_rows(profile: Profile, stage: str) -> str | None:
    clues = profile.raw.clues
    if columns := clues.nested_columns:
        return (
            f"The `datasets` column {', '.join(map(repr, columns))} holds nested lists, which are "
            "converted piece by piece. Store it as an array feature, such as Array2D, and read it "
            "with_format('numpy')."
        )
    if not passes_through(profile.raw.recording.stacks, stage, "PythonArrowExtractor"):
        return None
    if columns := clues.long_columns:
        return (
            "`datasets` turns long rows into Python lists. Read those columns as arrays: "
            f"with_format('numpy', columns={list(columns)}, output_all_columns=True)."
        )
    if clues.table_columns > len(profile.raw.batches.fields):
        return (
            f"`datasets` turns {clues.table_columns} columns of each row into Python objects, more "
            "than a batch has fields. Keep only those that are used, with select_columns."
        )
    return None


def _transformers(profile: Profile, stage: str) -> str | None:
    advice = []
    if passes_through(profile.raw.recording.stacks, stage, "convert_to_tensors"):
        advice.append(
            "transformers turns Python lists into tensors number by number. Give it "
            "return_tensors='np', and wrap each array with torch.from_numpy."
        )
    if passes_through(profile.raw.recording.stacks, stage, "encode_plus", ".tokenize", ".encode"):
        advice.append(
            "The tokenizer runs on the text in every epoch: tokenize once, ahead of time, and "
            "store the ids."
        )
    elif passes_through(profile.raw.recording.stacks, stage, "Collator", "data_collator", ".pad"):
        advice.append(
            "A transformers collator works on lists, so it is quicker to pad arrays yourself, "
            "with torch.nn.utils.rnn.pad_sequence or bench_lib.loading.CausalBatches."
        )
    return " ".join(advice) or None
