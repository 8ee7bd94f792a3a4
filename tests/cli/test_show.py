"""`show`, in a terminal, a notebook and a browser; and that no sample is ever stored."""

import json

import pytest
import torch

import bench_lib
from tests.commands.contents import pipelines as p

HOSTILE = "<script>document.title='ran'</script><b>[red]\x1b[2J"


def everything():
    """Documents whose words are markup, with a picture, its targets and a sound."""

    def sample(i):
        ids = torch.tensor([p.BOS, 4, 5 + i % 2, p.EOS, p.BOS, 6, 5, p.EOS, 0, 0, 0])
        return {
            "input_ids": ids,
            "labels": ids.masked_fill(ids.le(4) & ids.ne(p.EOS), p.IGNORED),
            "image": p.scene(i)[0],
            "boxes": p.scene(i)[1][None],
            "mask": p.mask_of(i),
            "audio": p.tone(i),
            "sampling_rate": 8000,
            "caption": HOSTILE,
        }

    loader = p.of(sample, 24, 6)
    loader.tokenizer = p.tokenizer(names=["hello", "world", "<img/src=x>"])
    return loader


def unlearnt():
    names = [f"private{i}" for i in range(4, p.VOCABULARY)]
    return p.text(pad=p.EOS, then=p.masking_the_pad, holds=lambda: p.tokenizer(names=names))


def test_a_terminal_gets_fields_marked_text_pictures_and_sounds(dlbench_here, tmp_path):
    done = dlbench_here("show", f"{__file__}:everything", "--batches", 2)
    assert done.returncode == 0, done.stderr
    assert "class mask" in done.stdout
    assert "<s> hello⟦ world </s>⟧ ‖  <s>⟦ <img/src=x> world </s>⟧ <pad> x3" in done.stdout
    assert "oooo" in done.stdout
    assert "0.50 s at 8,000 Hz" in done.stdout
    assert "[red]\\x1b[2J" in done.stdout
    assert "Batch 1, row 3" in done.stdout
    assert "Batch 2" not in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--out", "train.py"), "ends in .html"),
        (("--out", "no/page.html"), "cannot write"),
        (("--batches", 0), "--batches is from 1"),
    ],
)
def test_wrong_usage_is_refused_with_its_cause(dlbench_here, flags, cause):
    done = dlbench_here("show", f"{__file__}:everything", *flags)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_finding_quotes_a_sample_that_is_never_stored(dlbench_here, tmp_path):
    done = dlbench_here("audit", f"{__file__}:unlearnt")
    [stored] = tmp_path.glob("results/audits/*.json")
    assert "private" in done.stdout
    assert "private" not in stored.read_text()
    assert json.loads(stored.read_text())["fields"][0]["role"] == "token-ids"


def test_a_live_loader_is_left_where_it_was():
    loader = p.text()
    state = torch.get_rng_state()
    assert "Batch 0, row 0" in repr(bench_lib.show(loader))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["page", "notebook"])
def test_in_a_browser_text_stays_text_and_media_load(dlbench_here, browser, tmp_path, where):
    file = tmp_path / "samples.html"
    if where == "page":
        assert dlbench_here("show", f"{__file__}:everything", "--out", file).returncode == 0
    else:
        file.write_text("<meta charset=utf-8>" + bench_lib.show(everything())._repr_html_())
    with browser.new_context(viewport={"width": 390, "height": 800}) as context:
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert page.locator("script, b").count() == 0
        assert page.locator(".text").last.inner_text() == HOSTILE.replace("\x1b", "\\x1b")
        assert page.locator(".tokens .loss").first.inner_text() == " world </s>"
        assert page.locator(".tokens .border").count() == 6
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [256] * 6
        page.locator("h1").click()
        played = "async audio => { await audio.play(); return audio.duration }"
        assert page.locator("audio").first.evaluate(played) == 0.5
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_script_that_fails_keeps_its_traceback_and_gets_no_advice(dlbench_here, tmp_path):
    (tmp_path / "train.py").write_text("raise OSError('no such table')")
    failed = dlbench_here("show", "--script", "train.py --password hunter2")
    assert failed.returncode == 3
    assert "OSError: no such table.\nTraceback (most recent call last):\n" in failed.stderr
    assert "in <module>" in failed.stderr
    assert "hunter2" not in failed.stderr


TOKENISED_AHEAD = """
import sys, torch
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
def made(*words):
    model = models.WordLevel({word: n for n, word in enumerate(words)}, words[0])
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model))
def main(field, tokenizers):
    held = [made("a", "hello", "world", *"xy"[:n]) for n in range(int(tokenizers))]
    list(torch.utils.data.DataLoader([{field: torch.tensor([1, 2, 1, 2])}] * 8, 4))
main(*sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "is_text"), [("input_ids 1", True), ("input_ids 2", False), ("tokens 1", False)]
)
def test_input_ids_are_read_by_a_scripts_only_tokenizer(dlbench_here, tmp_path, arguments, is_text):
    (tmp_path / "train.py").write_text(TOKENISED_AHEAD)
    shown = dlbench_here("show", "--script", f"train.py {arguments}")
    assert (shown.returncode, "hello world" in shown.stdout) == (0, is_text)
