"""The tokenizers that are downloaded by default, and text by its name in `datasets`."""

import json

import pytest

from bench_lib.backends import prepare

pytestmark = pytest.mark.league


def test_text_goes_through_gpt2(tmp_path):
    (tmp_path / "a.txt").write_text("Hello world\n")
    [batch] = prepare("text-file/torch", {"path": str(tmp_path / "a.txt"), "pack": True})()
    assert batch["input_ids"].tolist() == [[15496, 995, 50256]]


@pytest.mark.parametrize("backend", ["torch", "batched"])
def test_pairs_go_through_bert(tmp_path, backend):
    (tmp_path / "a.csv").write_text("label,sentence1,sentence2\nequivalent,Hello,world\n")
    [batch] = prepare(f"collate-pairs/{backend}", {"path": str(tmp_path / "a.csv")})()
    assert batch["input_ids"].tolist() == [[101, 8667, 102, 1362, 102] + [0] * 507]
    assert batch["token_type_ids"][0, :6].tolist() == [0, 0, 0, 1, 1, 0]


def test_wikitexts_evaluation_rows_are_joined_by_two_newlines(tmp_path):
    rows = "\n".join(json.dumps({"text": text}) for text in ("Hello", "world"))
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text(rows)
    settings = {"dataset": str(tmp_path), "split": "evaluation", "seq_len": 4}
    [(inputs, _)] = prepare("calibration/torch", settings)()
    assert inputs.tolist() == [[15496, 198, 198, 6894]]
