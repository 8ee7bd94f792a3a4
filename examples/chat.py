"""A loader for fine-tuning that never teaches the model to stop. docs/contents.md shows why."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerFast

WORDS = ["<s>", "</s>", "count", "to", "one", "two", "three", "four", "five", "six"]
NUMBERS = WORDS[4:]
IGNORED = -100
PROMPT_LENGTH = 4


class Collate:
    def __init__(self):
        words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=words, bos_token="<s>", eos_token="</s>", pad_token="</s>"
        )

    def __call__(self, texts):
        batch = self.tokenizer(texts, padding=True, return_tensors="pt")
        ids = batch["input_ids"]
        # The fault: the end token is also the pad, and so is masked with it.
        labels = torch.where(ids == self.tokenizer.pad_token_id, IGNORED, ids)
        labels[:, :PROMPT_LENGTH] = IGNORED
        return {"input_ids": ids, "attention_mask": batch["attention_mask"], "labels": labels}


def make_loader():
    texts = [f"<s> count to {NUMBERS[n]} {' '.join(NUMBERS[: n + 1])} </s>" for n in range(6)]
    return DataLoader(texts[1:] * 40, batch_size=4, collate_fn=Collate())
