"""Wraps the name model, which marks people and places in running text. Its vocabulary shows how common a word is."""

import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mulligan.core.errors import MulliganError, first_line

SETTING, DEFAULT, NO_MODEL = "MULLIGAN_NAME_MODEL", "dslim/bert-base-NER", "none"
_BATCH, _REMEMBERED = 16, 4096
_PREFIXES, _SUFFIXES = ("", "re", "un", "non", "pre"), ("", "s", "es", "d", "ed", "ing", "ly", "able", "ment")
_SHORTEST_STEM = 4
_COMMON = 16_000
"""The number of vocabulary entries that count as common. Beyond them, most capitalised words are not people's names."""
_Loaded = TypeVar("_Loaded")


class Entity(NamedTuple):
    """A span that the model has marked as `PER`, `LOC`, `ORG` or `MISC`."""

    start: int
    end: int
    label: str
    score: float


def chosen_model() -> str:
    """The name or folder of the model that this machine uses, or `none`."""
    return os.environ.get(SETTING) or DEFAULT


@cache
def recogniser_of(model: str) -> "Recogniser":
    """Returns the recogniser for a model. It is cached, so that a process loads each model once."""
    return Recogniser(model)


class Recogniser:
    """A cased BERT for named entities. Its vocabulary and its weights are each loaded when they are first needed."""

    def __init__(self, model: str) -> None:
        self._model = str(Path(model).expanduser()) if model.startswith("~") else model
        self._ranks: dict[str, int] | None = None
        self._pipeline: Any = None
        self._read: dict[str, list[Entity]] = {}
        self.is_ordinary: Callable[[str], bool] = lru_cache(2**14)(self._is_ordinary)
        """Whether a word in lower case is an everyday one, as `brown` and `refunded` are and `okafor` is not."""

    def _loaded(self, load: Callable[[bool], _Loaded]) -> _Loaded:
        """Calls `load(local_files_only)` with True and then with False, so the Hub is asked only for missing files."""
        try:
            try:
                return load(True)
            except OSError:
                return load(False)
        except Exception as error:  # the Hub's client and the readers of weights have no error in common
            raise MulliganError(
                f"names and addresses in running text cannot be redacted, since the model '{self._model}' cannot be "
                f"loaded ({first_line(error)}). Run once with access to the Hugging Face Hub, or set {SETTING} to a "
                f"folder that holds a copy. With {SETTING}={NO_MODEL}, they are left in the text."
            ) from error

    def _vocabulary(self, local: bool) -> dict[str, int]:
        from huggingface_hub import hf_hub_download

        if not (path := Path(self._model) / "vocab.txt").parent.is_dir():
            path = Path(hf_hub_download(self._model, path.name, local_files_only=local))
        ranks = {word: rank for rank, word in enumerate(path.read_text(encoding="utf-8").split("\n")) if word.isalpha()}
        if not any(word.istitle() for word in ranks):
            raise ValueError("its vocabulary has no capitals, by which names are told from other words")
        return ranks

    def _rank(self, word: str) -> int | None:
        """Returns a word's position in the vocabulary, which lists the commonest words first, or None."""
        self._ranks = self._ranks or self._loaded(self._vocabulary)
        return self._ranks.get(word)

    def knows(self, word: str) -> bool:
        """Whether the word, as it is written, is common enough to be in the vocabulary."""
        return self._rank(word) is not None

    def _is_ordinary(self, word: str) -> bool:
        stems = {word.removeprefix(start).removesuffix(end) for start in _PREFIXES for end in _SUFFIXES}
        return self.knows(word) or any(len(stem) >= _SHORTEST_STEM and self.knows(stem) for stem in stems)

    def is_often_a_name(self, word: str) -> bool:
        """Whether a word is common with a capital, and commoner than without, as `John` and `Grace` are."""
        capital, plain = self._rank(word.capitalize()), self._rank(word.lower())
        return capital is not None and capital < min(plain or _COMMON, _COMMON)

    def _weights(self, local: bool) -> Any:
        """Loads the model on the CPU in float32, so that every machine gives the same pseudonyms and GPUs stay free."""
        import transformers

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()  # it would list the weights of a head that this task does not use
        try:
            model, loading = transformers.AutoModelForTokenClassification.from_pretrained(
                self._model, local_files_only=local, dtype="float32", output_loading_info=True
            )
            # A download that broke off may have left the vocabulary without these settings.
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._model, local_files_only=local, do_lower_case=False, model_max_length=512
            )
        finally:
            transformers.logging.set_verbosity(verbosity)
        if loading["missing_keys"] or not {"B-PER", "B-LOC"} <= {*model.config.id2label.values()}:
            raise ValueError("it has not been trained to mark B-PER and B-LOC")
        return transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu")

    def entities(self, passages: Sequence[str]) -> list[list[Entity]]:
        """Returns the entities in each passage. The results for recent passages are cached."""
        found = {passage: self._read.get(passage) for passage in passages}
        if new := sorted((passage for passage, known in found.items() if known is None), key=len):
            self._pipeline = self._pipeline or self._loaded(self._weights)
            for passage, marked in zip(new, self._pipeline(new, batch_size=_BATCH), strict=True):
                own = [Entity(one["start"], one["end"], one["entity_group"], float(one["score"])) for one in marked]
                self._read = self._read if len(self._read) < _REMEMBERED else {}
                found[passage] = self._read[passage] = own
        return [found[passage] or [] for passage in passages]
