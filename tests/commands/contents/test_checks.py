"""Each check of contents, on a fault and on the odd but sound loaders that resemble it."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import bench_lib
from bench_lib.commands.audit.checklist import CONTENT_CHECKS
from bench_lib.commands.contents.checks import _CHECKS
from tests.commands.contents import pipelines as p
from tests.commands.contents.pipelines import BOS, EOS, IGNORED, PAD, TURN

END, DOUBLED, SHIFTED = "end-token-masked", "doubled-special-token", "shifted-labels"
EMPTY, PADDING, OUTSIDE = "empty-labels", "padding-in-loss", "out-of-vocabulary"
PACKING, LOST, SCALES = "packing-boundaries", "lost-tokens", "mixed-scales"
BLENDED, MISALIGNED, CONSTANT = "blended-classes", "misaligned-targets", "constant-labels"
BLANK = "blank-inputs"
SHARED_PAD = partial(p.tokenizer, pad="</s>")


def shifted(by):
    return lambda ids: ids[by:] + [IGNORED] * by


def adding(**makers):
    return lambda batch, lengths: batch | {name: make(lengths) for name, make in makers.items()}


def counting_on(lengths):
    return torch.arange(lengths.sum())[None]


def masks(target, picture=lambda i: p.scene(i)[0]):
    return p.of(lambda i: (picture(i), target(i)))


def bordered(i):
    """An inside, a thin class around it, and the background."""
    inside = p.mask_of(i, 1)
    return inside + torch.max_pool2d(inside[None].float(), 3, 1, 1)[0].long()


def masked_language(batch):
    hidden = (torch.rand(batch["input_ids"].shape) < 0.1) & (batch["attention_mask"] == 1)
    labels = batch["input_ids"].masked_fill(~hidden, IGNORED)
    return batch | {"input_ids": batch["input_ids"].masked_fill(hidden, TURN), "labels": labels}


# fmt: off
def black_unless(loads):
    """A picture that fails to load is black, and is normalised like the others."""
    means = torch.tensor([0.48, 0.45, 0.41])[:, None, None]
    return lambda i: (p.scene(i)[0] * loads(i) - means) / 0.22


def unwritten(i):
    """Windows of a token file whose second half was never filled."""
    ids = torch.tensor(p.words(i, 32, 33)[:32]) * (i < 48)
    return ids[:-1], ids[1:]


def misread(i):
    """Windows of a file of uint32 that is read as uint16, from any place."""
    halves = np.array(p.words(i, 32, 33), np.uint32).view(np.uint16)
    ids = torch.from_numpy(halves[i % 2 :][:33].astype(np.int64))
    return ids[:-1], ids[1:]


FAULTS = {
    "a loss mask of ones": (PADDING, lambda: p.text(then=lambda b: {"input_ids": b["input_ids"], "loss_mask": b["labels"] * 0 + 1})),
    "an attention mask of ones": (PADDING, lambda: p.text(label_pad=PAD, then=lambda b: b | {"attention_mask": b["labels"] * 0 + 1})),
    "no label, in a tuple": (EMPTY, lambda: p.text(then=lambda b: (b["input_ids"], b["labels"] * 0 + IGNORED))),
    "the label comes first": (CONSTANT, lambda: p.of(lambda i: (0, p.table_row(i)))),
    "pad is end": (END, lambda: p.text(pad=EOS, then=p.masking_the_pad)),
    "pad is end, on the left": (END, lambda: p.text(pad=EOS, then=p.masking_the_pad, side="left")),
    "the mask hides the end too": (END, lambda: p.text(pad=EOS, then=p.masking_by_id)),
    "so, with a tokenizer": (END, lambda: p.text(pad=EOS, then=p.masking_by_id, holds=SHARED_PAD)),
    "the last label is cut": (END, lambda: p.text(label=lambda ids: [*ids[:-1], IGNORED])),
    "two starts": (DOUBLED, lambda: p.text(lambda ids: [BOS, BOS, *ids, EOS])),
    "two starts, left": (DOUBLED, lambda: p.text(lambda ids: [BOS, BOS, *ids, EOS], side="left")),
    "two ends in some": (DOUBLED, lambda: p.text(lambda ids: [BOS, *ids, *[EOS] * (1 + ids[0] % 2)])),
    "long prompts": (EMPTY, lambda: p.text(label=lambda ids: ([IGNORED] * 20 + ids[20:])[: len(ids)])),
    "no label at all": (EMPTY, lambda: p.text(label=lambda ids: [IGNORED] * len(ids))),
    "one row in 2,000": (EMPTY, lambda: p.text(
        label=lambda ids: [IGNORED] * len(ids) if ids[1:-1] == p.words(1500) else ids, size=2000, batch_size=64)),
    "labels are padded with the pad": (PADDING, lambda: p.text(label_pad=PAD)),
    "so, on the left": (PADDING, lambda: p.text(label_pad=PAD, side="left")),
    "so, with no mask": (PADDING, lambda: p.text(label_pad=PAD, then=p.without("attention_mask"))),
    "so are translations": (PADDING, lambda: p.translation(PAD)),
    "an id too large": (OUTSIDE, lambda: p.text(
        lambda ids: [BOS, *ids, *[400] * (ids == p.words(77)), EOS], holds=p.tokenizer)),
    "labels share the ids' memory": (OUTSIDE, lambda: p.text(pad=IGNORED)),
    "positions count on": (PACKING, lambda: p.flattened(adding(position_ids=counting_on))),
    "the collate cuts": (LOST, lambda: p.flattened(lambda batch, _: {k: v[:, :80] for k, v in batch.items()})),
    "the packer drops the rest": (LOST, lambda: p.windows(carry=False)),
    "so, with ends alone": (LOST, lambda: p.windows(carry=False, start=(), holds=p.tokenizer)),
    "bytes among floats": (SCALES, lambda: p.of(lambda i: p.scene(i)[0] * (255 if i % 10 == 0 else 1))),
    "divided twice": (SCALES, lambda: p.of(lambda i: p.scene(i)[0] / (255 if i % 3 == 0 else 1))),
    "half are normalised": (SCALES, lambda: p.of(lambda i: (p.scene(i)[0] - 0.45 * (i % 2)) / (0.22 if i % 2 else 1))),
    "16-bit sound": (SCALES, lambda: p.of(lambda i: {"audio": p.tone(i, 9000 if i > 80 else 0.3)})),
    "rows in another unit": (SCALES, lambda: p.of(lambda i: p.table_row(i) * (1000 if i % 4 else 1))),
    "masks of 1 and of 255": (SCALES, lambda: masks(lambda i: p.mask_of(i, 255 if i % 4 else 1))),
    "bilinear masks": (BLENDED, lambda: masks(lambda i: p.resized(p.mask_of(i), "bilinear").round().long())),
    "bicubic masks": (BLENDED, lambda: masks(lambda i: p.resized(p.mask_of(i), "bicubic").long().clamp(0))),
    "masks left as floats": (BLENDED, lambda: masks(lambda i: p.resized(p.mask_of(i), "bilinear"))),
    "shrunk masks": (BLENDED, lambda: masks(lambda i: p.resized(p.mask_of(i), "area", 27).round().long())),
    "boxes miss the flip": (MISALIGNED, lambda: p.boxes(picture=p.sometimes_mirrored)),
    "YOLO's miss it": (MISALIGNED, lambda: p.yolo(p.sometimes_mirrored)),
    "masks miss a vertical flip": (MISALIGNED, lambda: masks(p.mask_of, lambda i: p.scene(i)[0].flip(-2))),
    "the next picture's box": (MISALIGNED, lambda: p.boxes(lambda i: p.scene(i + 1)[1])),
    "the next picture's mask": (MISALIGNED, lambda: masks(lambda i: p.mask_of(i + 1))),
    "boxes miss the resize": (MISALIGNED, lambda: p.boxes(lambda i: p.scene(i)[1] * 3)),
    "a mask is transposed": (MISALIGNED, lambda: masks(lambda i: p.mask_of(i)[:30].T, lambda i: p.scene(i)[0][:, :30])),
    "every label is 0": (CONSTANT, lambda: p.of(lambda i: (p.table_row(i), 0))),
    "one one-hot label": (CONSTANT, lambda: p.of(lambda i: {"x": p.table_row(i), "y": torch.eye(5)[2]})),
    "every picture is black": (BLANK, lambda: p.of(lambda i: (black_unless(lambda _: False)(i), i % 3))),
    "black stands in for a quarter": (BLANK, lambda: p.of(lambda i: (black_unless(lambda n: n % 4 > 0)(i), i % 3))),
    "many blank pictures, of one scale": (BLANK, lambda: p.of(lambda i: p.scene(i)[0] * (i % 7 > 0) * 255)),
    "the index is ignored": (BLANK, lambda: p.of(lambda i: (p.scene(0)[0], i % 3))),
    "half of the clips are silent": (BLANK, lambda: p.of(lambda i: {"audio": p.tone(i) * (i % 2)})),
    "a token file is half zeros": (BLANK, lambda: p.of(unwritten)),
    "a token file is all zeros": (BLANK, lambda: p.of(lambda _: unwritten(48))),
    "a token file is read too narrow": (BLANK, lambda: p.of(misread)),
    "masks cut to 0": (CONSTANT, lambda: masks(lambda i: (p.mask_of(i) / 255).long())),
}
ERRORS = {
    "shifted twice": (SHIFTED, lambda: p.text(label=shifted(2))),
    "shifted backwards": (SHIFTED, lambda: p.text(label=lambda ids: [IGNORED, *ids[:-1]])),
    "offsets are one short": (PACKING, lambda: p.flattened(adding(cu_seqlens=lambda n: p.offsets(n - 1)))),
    "offsets know more": (PACKING, lambda: p.flattened(adding(cu_seqlens=p.offsets, position_ids=counting_on))),
    "one causal mask": (PACKING, lambda: p.flattened(adding(attention_mask=lambda n: p.attention(n.sum()[None])))),
    "positions restart late": (PACKING, lambda: p.flattened(lambda b, _: b | {"position_ids": b["position_ids"].roll(1)})),
}
NOTES = {
    "an empty document": (PACKING, lambda: p.flattened(adding(
        cu_seqlens=lambda n: torch.cat([p.offsets(n), p.offsets(n)[-1:][: n[0] % 2]])))),
    "shifted for transformers": (SHIFTED, lambda: p.text(label=shifted(1))),
    "a loss that may ignore the pad": (PADDING, lambda: p.translation(PAD, as_tuple=True)),
    "pretraining counts on": (PACKING, lambda: p.windows(positions=True, holds=p.tokenizer)),
    "a mask of ones": (PACKING, lambda: p.flattened(lambda b, _: b | {"attention_mask": torch.ones_like(b["labels"])})),
    "a picture's placeholder": (OUTSIDE, lambda: p.text(lambda ids: [BOS, -200, *ids, EOS])),
    "texts are truncated": (LOST, lambda: p.text(lambda ids: [BOS, *ids, EOS][:36])),
    "a class for borders": (BLENDED, lambda: masks(bordered)),
    "soft edges": (BLENDED, lambda: masks(lambda i: p.resized(p.mask_of(i, 1), "bilinear"))),
    "one prompt for all pictures": (BLANK, lambda: p.of(lambda i: {"image": p.scene(i)[0], "input_ids": torch.tensor(p.words(0))})),
    "unlabelled": (CONSTANT, lambda: p.of(lambda i: (p.table_row(i), -1))),
}
SOUND = {
    "boxes padded with -1": (MISALIGNED, lambda: p.of(
        lambda i: {"image": p.scene(i)[0], "boxes": torch.cat([p.scene(i)[1][None], -torch.ones(4, 4)])})),
    "a depth map": (MISALIGNED, lambda: masks(lambda i: p.resized(p.mask_of(i), "bilinear") * 1.37 + 2.001)),
    "plain": (END, p.text),
    "on the left": (PADDING, lambda: p.text(side="left", holds=p.tokenizer)),
    "pad is end, by position": (END, lambda: p.text(pad=EOS, holds=SHARED_PAD)),
    "pad is end, and no mask": (PADDING, lambda: p.text(pad=EOS, then=p.without("attention_mask"))),
    "pad is start, on the left": (DOUBLED, lambda: p.text(pad=BOS, side="left")),
    "a chat": (END, lambda: p.text(p.chat, p.answers)),
    "a chat, with a tokenizer": (END, lambda: p.text(p.chat, p.answers, holds=p.tokenizer)),
    "masked language": (EMPTY, lambda: p.text(then=masked_language)),
    "tags": (PADDING, lambda: p.text(label=lambda ids: [token % 5 for token in ids])),
    "torch's mask of padding": (PADDING, lambda: p.text(then=lambda b: (b["input_ids"], b["input_ids"] == PAD, b["labels"]))),
    "shifted in a tuple": (SHIFTED, lambda: p.text(then=lambda b: (b["input_ids"][:, :-1], b["labels"][:, 1:]))),
    "translation": (END, p.translation),
    "flattened": (PACKING, p.flattened),
    "with offsets": (PACKING, lambda: p.flattened(adding(cu_seq_lens_q=p.offsets))),
    "with a block mask": (PACKING, lambda: p.flattened(adding(attention_mask=p.attention))),
    "with an additive one": (PACKING, lambda: p.flattened(adding(attention_mask=partial(p.attention, additive=True)))),
    "windows": (LOST, lambda: p.windows(holds=p.tokenizer)),
    "dark pictures": (SCALES, lambda: p.of(lambda i: p.scene(i)[0] * 10 ** (-i / 40))),
    "a few blank pictures": (SCALES, lambda: p.of(lambda i: p.scene(i)[0] * (i % 14 > 0) * 255)),
    "quiet sounds": (SCALES, lambda: p.of(lambda i: p.tone(i, 1e-4 if i % 5 == 0 else 0.5))),
    "masks": (MISALIGNED, lambda: masks(lambda i: p.resized(p.mask_of(i), "nearest-exact").long())),
    "masks with ignored borders": (BLENDED, lambda: masks(lambda i: torch.where(bordered(i) == 1, 255, p.mask_of(i)))),
    "corners": (MISALIGNED, p.boxes),
    "centres": (MISALIGNED, lambda: p.boxes(lambda i: p.as_centres(p.scene(i)[1]))),
    "YOLO": (MISALIGNED, p.yolo),
    "torchvision's lists": (MISALIGNED, lambda: p.of(
        lambda i: (p.scene(i)[0], {"boxes": p.scene(i)[1][None], "labels": torch.ones(1).long()}),
        collate_fn=lambda rows: tuple(zip(*rows, strict=True)))),
    "noise, with any boxes": (SCALES, lambda: p.boxes(picture=lambda i: torch.rand(3, 40, 40))),
    "a few silent clips": (BLANK, lambda: p.of(lambda i: {"audio": p.tone(i) * (i % 32 > 0)})),
    "a plain colour for each class": (BLANK, lambda: p.of(lambda i: (torch.full((3, 40, 40), i % 3 / 2), i % 3))),
    "a rare class": (CONSTANT, lambda: p.of(lambda i: (p.table_row(i), int(i == 90)))),
    "a constant beside a class": (CONSTANT, lambda: p.of(lambda i: (p.table_row(i), 0, i % 3))),
}
# fmt: on


@pytest.mark.parametrize(
    ("severity", "code", "make"),
    [
        pytest.param(severity, *case, id=name)
        for severity, cases in {"warning": FAULTS, "error": ERRORS, "note": NOTES}.items()
        for name, case in cases.items()
    ],
)
def test_a_fault_is_found_with_a_sample_and_nothing_else_is_blamed(judge, severity, code, make):
    found = judge(make())
    assert found.severities.pop(code) == severity
    assert set(found.severities.values()) <= {"note"}
    assert all(finding.examples and finding.fix for finding in found.findings)


@pytest.mark.parametrize(("code", "make"), SOUND.values(), ids=SOUND)
def test_a_sound_loader_is_checked_and_raises_nothing(judge, code, make):
    found = judge(make())
    assert found.severities == {}
    assert found.coverage[code] == "passed"


def test_every_check_has_its_words():
    assert list(_CHECKS) == list(CONTENT_CHECKS)


def test_a_check_whose_fields_are_missing_did_not_apply():
    found = bench_lib.audit(p.of(lambda i: {"number": i}))
    assert {found.coverage[code] for code in CONTENT_CHECKS} == {"not-applicable"}
    assert found.headline.endswith("Their contents were not checked.")


def test_without_a_tokenizer_the_vocabulary_is_not_passed(judge, tmp_path):
    assert judge(p.text()).coverage[OUTSIDE] == "not-applicable"
    p.tokenizer(names=["few"]).save_pretrained(tmp_path)
    assert judge(p.text(), tokenizer=str(tmp_path)).coverage[OUTSIDE] == "failed"


def test_one_class_at_the_start_of_sorted_data_is_not_called_constant(judge):
    found = judge(p.of(lambda i: (p.table_row(i), i // 100), size=1000), batches=8)
    assert (found.severities, found.coverage[CONSTANT]) == ({}, "unchecked")


def test_fields_have_their_roles_types_shapes_and_figures(judge):
    def sample(i):
        picture, corners = p.scene(i)
        pictures = {"image": picture.bfloat16(), "boxes": corners[None], "seg": p.mask_of(i)}
        return pictures | {"audio": p.tone(i), "label": i % 4, "lang": "de", "path": f"{i}.png"}

    found = judge(p.of(sample))
    roles = "image", "boxes", "class-mask", "waveform", "class", "source", "text"
    assert tuple(found.roles.values()) == roles
    image, *_, label, _, _ = found.summary.fields
    assert (image.dtype, image.shape) == ("bfloat16", (8, 3, 40, 40))
    assert (label.min, label.max, label.mean) == (0, 3, 1.5)
    assert label.std == pytest.approx(np.std([0, 1, 2, 3]))
    assert found.summary.sources == {"lang": {"de": 1.0}}


def test_sentences_under_the_name_of_a_source_are_not_kept(judge):
    found = judge(p.of(lambda i: {"source": f"sentence {i}", "target": f"Satz {i}"}, size=40))
    assert (found.summary.sources, set(found.roles.values())) == ({}, {"text"})


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_share_of_tokens_in_the_loss_is_exact(judge, side):
    lengths = np.array([len(p.words(i)) + 2 for i in range(128)])
    loader = p.text(label=lambda ids: [IGNORED] * 5 + ids[5:], side=side)
    [tokens] = judge(loader).summary.tokens
    assert tokens.in_loss == pytest.approx(1 - 5 * len(lengths) / lengths.sum())


@pytest.mark.parametrize(
    ("shares", "run", "drifts"),
    [
        ({"a": 0.7, "b": 0.3}, 1, False),
        ({"a": 0.7, "b": 0.3}, 64, False),  # Each batch is of one source.
        ({"a": 0.6, "b": 0.4}, 1, True),
        ({"a": 1.0}, 1, True),
        ({"a": 0.69, "b": 0.29, "c": 0.02}, 1, True),
    ],
)
def test_a_mixture_is_held_to_its_declared_shares(judge, shares, run, drifts):
    found = judge(p.mixed(shares, run), mixture="source=a:7,b:3")
    assert found.severities == ({"mixture-drift": "error"} if drifts else {})
    assert found.summary.sources["source"].keys() == shares.keys()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mixture": "source=a"}, "is written as"),
        ({"mixture": "source=a:nan,b:1"}, "is written as"),
        ({"mixture": "sorce=a:1"}, "did you mean 'source'"),
        ({"mixture": "x=1:1"}, "one of a few"),
        ({"ignore": ["mixed-scale"]}, "did you mean 'mixed-scales'"),
        ({"tokenizer": "/no/such/folder"}, "cannot load the tokenizer"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(options, cause):
    with pytest.raises(bench_lib.UsageError, match=cause):
        bench_lib.audit(p.mixed({"a": 1}, size=512), **options)


def test_an_ignored_finding_is_a_note_and_the_result_says_so():
    found = bench_lib.audit(p.text(label=shifted(2)), ignore=[SHIFTED])
    assert (found.status, found.verdict, found.ignored) == ("ok", "sound", (SHIFTED,))
    assert found.coverage[SHIFTED] == "failed"
    assert f"Ignored: {SHIFTED}." in found.headline


def test_the_digest_of_packed_rows_holds_their_positions_and_not_their_order():
    def digest(*then, **how):
        return bench_lib.audit(p.flattened(*then, **how)).digest

    assert digest() == digest(batch_size=7) != digest(adding(position_ids=counting_on))


NAMES = st.sampled_from(
    [
        "input_ids",
        "labels",
        "attention_mask",
        "position_ids",
        "loss_mask",
        "cu_seqlens",
        "seq_idx",
        "image",
        "mask",
        "masks",
        "boxes",
        "audio",
        "label",
        "source",
        "x",
        "y",
        "0",
        "1",
    ]
)
SHAPES = st.sampled_from(
    [(), (0,), (1,), (4,), (9,), (9,), (9,), (2, 4), (9, 9), (3, 9, 9), (1200,)]
)
TYPES = st.sampled_from(["int64", "int64", "uint8", "float32", "bool"])


@st.composite
def batches(draw):
    rows = draw(st.sampled_from([1, 3, 20]))
    fields = draw(st.dictionaries(NAMES, st.tuples(SHAPES, TYPES), min_size=1, max_size=5))
    values = {
        "int64": st.sampled_from([-100, 0, 1, 2, 3, 500]),
        "uint8": st.sampled_from([0, 1, 255]),
        "float32": st.sampled_from([0, 0.5, 1, 300, -np.inf, np.nan]),
        "bool": st.booleans(),
    }
    batch = {
        name: draw(arrays.arrays(dtype, (rows, *shape), elements=values[dtype]))
        for name, (shape, dtype) in fields.items()
    }
    return [{name: np.roll(value, n) for name, value in batch.items()} for n in range(6)]


@given(batches())
@settings(max_examples=40)
def test_any_arrays_under_any_names_are_judged_and_shown(judge, loader):
    rows = len(next(iter(loader[0].values())))
    assert judge(loader, samples_per_batch=rows).roles.keys() == loader[0].keys()
    assert "row 0" in repr(bench_lib.show(loader, samples_per_batch=rows))
