"""`Evo2Tokenizer`: a token's id is its byte value."""

from __future__ import annotations

import warnings
from typing import Any

from transformers import PythonBackend

from genomic_hf.architecture.releases import is_builtin
from genomic_hf.architecture.tokens import PAD_ID

_VOCAB_SIZE = 512
_TOKENIZER_OPTIONS = {"padding_side", "truncation_side", "model_max_length"}


class Evo2Tokenizer(PythonBackend):
    """Byte-level, with no start token. Case matters: `a` is not `A`.

    Args:
        eos_token: Byte 0, as in Arc's models.
        pad_token: Byte 1, as in Arc's models.
        padding_side: On the left by default, as batched generation needs.
        kwargs: The other options of a transformers tokenizer, such as `model_max_length`.
    """

    model_input_names = ["input_ids", "attention_mask"]
    _has_warned = False

    def __init__(
        self,
        *,
        eos_token: str = chr(0),
        pad_token: str = chr(PAD_ID),
        padding_side: str = "left",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("special_tokens_pattern", "none")
        super().__init__(
            eos_token=eos_token, pad_token=pad_token, padding_side=padding_side, **kwargs
        )

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Evo2Tokenizer:
        if is_builtin(name):  # Every Evo 2 has this vocabulary, so nothing is downloaded.
            return cls(**{key: kwargs[key] for key in kwargs.keys() & _TOKENIZER_OPTIONS})
        return super().from_pretrained(name, *args, **kwargs)

    @property
    def vocab_size(self) -> int:
        return _VOCAB_SIZE

    def get_vocab(self) -> dict[str, int]:
        return {chr(index): index for index in range(_VOCAB_SIZE)}

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        if not self._has_warned and text != text.upper():
            self._has_warned = True
            warnings.warn(
                "This text has lower case, which Evo 2 reads as other tokens than A, C, G and T. "
                "Unless you mean that, call .upper() on it.",
                stacklevel=2,
            )
        return list(text.encode().decode("latin-1"))

    def _convert_token_to_id(self, token: str) -> int:
        return ord(token)

    def _convert_id_to_token(self, index: int) -> str:
        return chr(index)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return "".join(tokens).encode("latin-1", errors="replace").decode(errors="replace")

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple:
        return ()
