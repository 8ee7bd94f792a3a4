"""A Hugging Face tokenizer, by name or folder. No code that comes with it is run."""

from pathlib import Path
from typing import Any

from ..errors import UnsupportedError, UsageError


def load_tokenizer(name: str | None, default: str) -> Any:
    """It pads on the right, with its end of text if it has no token for that."""
    from transformers import AutoTokenizer

    source = str(Path(name).expanduser()) if name else default
    cause = ""
    for offline in (True, False):  # Or every trial would ask the hub for news.
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                source, local_files_only=offline, trust_remote_code=False, padding_side="right"
            )
        except Exception as error:  # The hub, the network and the parsers have their own.
            cause = str(error).strip().partition("\n")[0]
            continue
        # Given a model's configuration alone, transformers builds one with no vocabulary.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            cause = "it has no vocabulary"
        elif not (tokenizer.pad_token or tokenizer.eos_token):
            raise UsageError(f"the tokenizer {source} has no token to pad with, nor an end of text")
        else:
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            return tokenizer
    kind = UsageError if name else UnsupportedError
    raise kind(f"cannot load the tokenizer {source}: {cause} (--set tokenizer= takes a folder too)")
