"""The Python API: the service's model and ledger, in memory, with no servers."""

import copy
import secrets
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, overload

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from stream_nb.clock import now
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.features.batch import Batch
from stream_nb.features.vectors.embedding import open_encoder, pinned
from stream_nb.frames import as_documents, as_ids, as_labels, is_one_document
from stream_nb.ledger import upkeep
from stream_nb.ledger.admission import Admission
from stream_nb.ledger.archive import Archive, Header, write_archive
from stream_nb.ledger.claim_batch import OFFSET, PARTITION, Claims
from stream_nb.ledger.counts_file import load_counts
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback, pseudonym
from stream_nb.ledger.history import ClaimRecord, describe_history
from stream_nb.ledger.memory import PAGE, MemoryLedger
from stream_nb.ledger.source_records import SourceRecord
from stream_nb.ledger.sources import review_sources
from stream_nb.ledger.suspects import Suspect, find_suspects
from stream_nb.messages.inputs import Labeled, as_name
from stream_nb.messages.labeling import Arrival, Labeling
from stream_nb.messages.local_policy import LocalPolicy
from stream_nb.messages.prediction import Prediction
from stream_nb.messages.prediction_json import predict_json
from stream_nb.messages.python_documents import Document, as_fields, as_message, as_unlabeled, with_learned_documents
from stream_nb.messages.risks import LabelRisks, held_out_risks, refit_with_risks
from stream_nb.model.calibrated.refit import refit_due
from stream_nb.model.evidence import Evidence
from stream_nb.model.model import Scores
from stream_nb.model.top_features import top_features
from stream_nb.settings import Limits, Settings
from stream_nb.spec import ModelSpec, Policy, Recipe
from stream_nb.thresholds.report import PolicyStatus

ClassName = str | int | float | bool | None


class Classifier:
    """A document is a string, or a dictionary shaped like a Kafka message. Use one instance from one thread.

    Several documents are a list, an array, a series or a data frame.

    >>> classifier = Classifier(method="multinomial")
    >>> ids = classifier.learn(["free prize", "see you soon"], ["spam", "ham"])
    >>> classifier.predict("a prize").label
    'spam'
    """

    def __init__(
        self,
        spec: ModelSpec | None = None,
        *,
        name: str = "default",
        sources: Mapping[str, int] | None = None,
        listed_classes: int = 10,
        max_classes: int = Limits().classes,
        **spec_fields: Any,
    ) -> None:
        try:
            self.spec = msgspec.convert({**asdict(spec or ModelSpec()), **spec_fields}, ModelSpec)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"bad model setting: {error}") from None
        self.name, self._listed_classes, self._max_classes = name, listed_classes, max_classes
        self._start(Recipe.of(self.spec, name, Settings(sources=dict(sources or {})).ranks))
        self._evictor, self._policy = upkeep.Evictor(), LocalPolicy(name)
        self._log, self._offset, self._clock = f"python {secrets.token_hex(4)}", 0, 0
        self._counts_only = self._refit_wanted = False

    def _start(self, recipe: Recipe) -> None:
        self._recipe = pinned(recipe)
        self._ledger = MemoryLedger(self._recipe.applied_to(self.spec), recipe.ranks)

    @property
    def documents(self) -> dict[str, int]:
        """How many documents count for each class."""
        return dict(self._ledger.model.documents)

    @property
    def features(self) -> int:
        return self._ledger.model.features

    def counts(self, word: str) -> dict[str, int]:
        return self._ledger.model.word_counts(word)

    def learn(
        self, documents: Document | Iterable[Document], labels: ClassName | Iterable[ClassName] = None
    ) -> list[str]:
        """Learn all of the documents or, if one is invalid, none. Return their ids.

        Learning an id again corrects it; a message with an id and no document relabels the one learned under it.
        """
        self._require_ledger()
        messages = [as_fields(document) for document in as_documents(documents, labels, learning=True)]
        if labels is not None:
            classes = as_labels(labels, len(messages))
            messages = [{**fields, "label": label} for fields, label in zip(messages, classes, strict=True)]
        ids, claims = self._claims(messages)
        admission = Admission(self._ledger.model, self._recipe.classes, self._max_classes)
        for index, reason in admission.refusals(claims).items():
            raise InvalidInput(f"document {claims.ids[index]!r}: {reason}")
        self._ledger.add(claims)
        self._evictor.run(self._ledger)
        return ids

    def forget(
        self, ids: str | int | Iterable[str | int] = (), *, author: str | None = None, source: str | None = None
    ) -> int:
        """Remove every claim on these ids, on an author's documents, or by a source. Return how many ids changed."""
        self._require_ledger()
        chosen = as_ids(ids)
        if author is not None:
            histories = self._ledger.histories
            chosen += [id for id in histories if any(claim.author == str(author) for claim in histories[id])]
        forever = 2**63
        removals = Removals([Erasure(forever, {}, ids=tuple(map(pseudonym, chosen)))])
        if source is not None:
            removals.add(Rollback(forever, {}, source))
        changed = self._ledger.remove(removals, among=chosen if source is None else None)
        self._refit_wanted |= changed > 0
        return changed

    @overload
    def predict(self, documents: Document) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, documents: Iterable[Document]) -> list[Prediction]: ...
    def predict(self, documents: Document | Iterable[Document]) -> Prediction | list[Prediction]:
        return self._predict(documents, "flagged")

    @overload
    def explain(self, documents: Document) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def explain(self, documents: Iterable[Document]) -> list[Prediction]: ...
    def explain(self, documents: Document | Iterable[Document]) -> Prediction | list[Prediction]:
        """Like `predict`, with `evidence` on every prediction."""
        return self._predict(documents, "always")

    def scores(self, documents: Iterable[Document]) -> Scores:
        """Return every class's probability for every document, as an array."""
        self._settle()
        return self._ledger.model.score(Batch([as_unlabeled(document) for document in as_documents(documents)]))

    def top(self, limit: int = 20) -> dict[str, list[Evidence]]:
        """Return each class's features with the highest log-likelihood ratio."""
        self._require_ledger()
        self._settle()
        claims = upkeep.counted_claims(self._ledger.scan(), self._ledger.ranks)
        return top_features(self._ledger.model, (claim for _, claim in claims), limit)

    def sources(self) -> dict[str, SourceRecord]:
        """Return each source's record, the flagged ones first. Labels without a source are under the empty name."""
        self._require_ledger()
        self._evictor.run(self._ledger)
        return review_sources(self._ledger)

    def suspects(self, limit: int = 20) -> list[Suspect]:
        """Return the labels likeliest to be wrong, worst first."""
        self._require_ledger()
        self._settle()
        return find_suspects(self._ledger, limit)

    def history(self, id: str | int) -> list[ClaimRecord]:
        """Return every claim on an id, oldest first."""
        self._require_ledger()
        return describe_history(self._ledger.histories.get(as_ids(id)[0], []), self._ledger.ranks)

    def held_out_risks(self, harmless: Iterable[str]) -> LabelRisks:
        """Return the risks that thresholds would be taken from, were these the harmless classes."""
        self._require_ledger()
        self._settle()
        return held_out_risks(self._ledger, self.name, self.spec.policy or Policy(), None, {*map(class_key, harmless)})

    def policy_status(self) -> PolicyStatus | None:
        """Return the thresholds in force and what they rest on, or None if the policy has no targets or audits."""
        self._settle()
        return self._policy.status(self._ledger.model)

    def save(self, path: str | PathLike[str], *, counts_only: bool = False) -> None:
        """Write the file that `stream-nb import` reads. With `counts_only` it holds no text, and can only score."""
        self._settle()
        model, counts_only = self._ledger.model, counts_only or self._counts_only
        header = Header(
            self.name, self.spec, self._recipe, model.version, list(model.documents), counts_only, self._ledger.horizon
        )
        if counts_only:
            write_archive(Path(path), header, counts=(delta.encode() for delta in model.snapshot()))
        else:
            refit_with_risks(self._ledger, self.name)  # loading refits too, so both then give the same answers
            write_archive(Path(path), replace(header, version=model.version), self._ledger.scan())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file written by `save` or by `stream-nb export`."""
        archive = Archive(Path(path))
        header = archive.header
        recipe = header.recipe if header.counts_only else header.recipe.upgraded()
        spec = recipe.applied_to(header.spec)
        classifier = cls(replace(spec, encoder=None), name=header.name, sources=recipe.ranks)
        if recipe.encoder:  # at the revision that made the file's vectors
            classifier.spec = replace(spec, encoder=recipe.encoder)
            classifier._start(recipe if header.counts_only else pinned(replace(recipe, pinned_encoder=None), recipe))
        ledger = classifier._ledger
        if header.counts_only and recipe.encoder and not open_encoder(spec):
            raise InvalidInput(f"the encoder {recipe.encoder!r} has changed since this file was saved; restore it")
        ledger.horizon, classifier._counts_only = header.horizon, header.counts_only
        if header.counts_only:
            for delta in load_counts(archive).snapshot():
                ledger.model.apply(delta)
        else:
            for claims in archive.pages():
                ledger.add(claims)
            refit_with_risks(ledger, classifier.name)
        ledger.model.version = header.version
        return classifier

    def __copy__(self) -> Self:
        """Return an independent copy. A shallow one would share the ledger, and give new documents the same ids."""
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_evictor": upkeep.Evictor()}  # its schedule goes by this machine's clock

    def _claims(self, listed: Sequence[Mapping[str, Any]]) -> tuple[list[str], Claims]:
        """Return every message's id, and the claims of those that have a label for this model."""
        messages = []
        for row, fields in enumerate(listed):
            try:
                messages.append(as_message(fields, Labeled))
            except InvalidInput as error:
                raise InvalidInput(f"document {row + 1}: {error}") from None
        first, self._offset, self._clock = self._offset + 1, self._offset + len(messages), max(self._clock, now())
        numbers = np.full((len(messages), 4), self._clock)
        numbers[:, PARTITION], numbers[:, OFFSET] = 0, np.arange(len(messages)) + first
        log, learns = self._log, self._recipe.learns
        labeling = Labeling(learns)
        labeling.add(messages, Arrival([log] * len(messages), numbers, lambda row: f"{log}:{first + row}"))
        for row, reason in labeling.errors.items():
            raise InvalidInput(f"document {row + 1}: {reason}")
        rows, claims = labeling.claims(learns)
        if claims.any_without_document:
            claims = with_learned_documents(rows, claims, self._ledger.histories)
        return labeling.ids, claims

    def _predict(
        self, documents: Document | Iterable[Document], evidence: Literal["flagged", "always"]
    ) -> Prediction | list[Prediction]:
        self._settle()
        messages = [as_unlabeled(document) for document in as_documents(documents)]
        ids = [as_name(message.id) or str(index) for index, message in enumerate(messages)]
        predictions: list[Prediction] = []
        for start in range(0, len(messages), PAGE):
            page = slice(start, start + PAGE)
            predictions += predict_json(
                self.name,
                self._ledger.model,
                Batch(messages[page]),
                ids[page],
                evidence=evidence,
                gate=self._policy.gate,
                # What is explained has mostly been flagged, so it would look like a wave.
                is_traffic=evidence != "always",
                listed_classes=self._listed_classes,
                unnamed=[row for row, message in enumerate(messages[page]) if message.id in (None, "")],
            ).decode()
        return predictions[0] if is_one_document(documents) else predictions

    def _settle(self) -> None:
        """Evict and refit if due. This runs on use, so that a long run of `learn` calls pays for one refit."""
        if self._counts_only:
            return
        if self.spec.window:
            self._evictor.run(self._ledger)
        if self._refit_wanted or refit_due(self._ledger.model):
            refit_with_risks(self._ledger, self.name)
            self._refit_wanted = False
        self._policy.catch_up(self._ledger)

    def _require_ledger(self) -> None:
        if self._counts_only:
            raise InvalidInput("this model was saved with counts only, so it can only score; load a full file")
