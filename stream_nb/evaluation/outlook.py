"""What a policy of targets would do at several harmful shares of traffic, by the service's own choice of thresholds."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_nb.documents import class_key
from stream_nb.messages.risks import LabelRisks
from stream_nb.spec import ModelSpec
from stream_nb.thresholds.choice import outlook
from stream_nb.thresholds.in_force import review_beside
from stream_nb.thresholds.levels import RECALL_ERROR, UNREACHABLE, review_cutoff
from stream_nb.thresholds.report import rounded

DEFAULT_TARGET = 0.95
PREVALENCES = (0.4, 0.05, 0.01)
HEADROOM = 1.2  # the best target in reach allows so many times the least false alarms, as traffic varies by chance
LOWEST_SUGGESTED = 0.5  # a policy whose blocks are mostly wrong is never suggested

# The largest class is often harmful, and so may be "false" or "0", as in a column named "approved".
_HARMLESS_NAMES = {"ham", "harmless", "benign", "safe", "clean", "ok", "normal", "neither", "legit", "legitimate"} | {
    f"{negation}{joint}{harm}"
    for negation in ("not", "non", "no")
    for joint in ("", " ", "_", "-")
    for harm in ("spam", "toxic", "offensive", "abusive", "abuse", "hate", "harmful", "fraud")
}


class Wishes(NamedTuple):
    """What the user asked for. Anything left out comes from the model's settings, or has a default."""

    precision: float | None = None
    recall: float | None = None
    prevalences: Sequence[float] = ()


class Scenario(Struct):
    """The figures are estimates, for steady traffic of which the share `prevalence` is harmful."""

    prevalence: float
    reached: bool  # whether the wanted precision is
    block_precision: float | None  # the wanted one, or else the best in reach. The figures are for this target.
    block_threshold: float | None
    precision: float | None  # of blocks
    recall: float  # of blocks
    review_load: float  # the share of all traffic that goes to review
    recall_with_review: float
    more_harmless_labels: int | None  # to reach the wanted precision; None if these labels cannot tell


class Targets(Struct):
    block_precision: float
    review_recall: float


class PolicyOutlook(Struct):
    harmless: list[str]
    harmless_assumed: bool
    harmless_labels: int
    harmful_labels: int
    wanted: Targets
    suggested: Targets
    review_recall: float  # the wanted one, or else the best in reach. The figures are for this target.
    review_threshold: float
    prevalences: list[Scenario]


def harmless_classes(spec: ModelSpec, classes: Iterable[str]) -> list[str]:
    """Return the classes that the settings call harmless or, if they name none, whose names leave no doubt."""
    keys = spec.harmless_keys or _HARMLESS_NAMES
    return [name for name in classes if class_key(name) in keys]


def policy_outlook(spec: ModelSpec, harmless: list[str], risks: LabelRisks, wishes: Wishes) -> PolicyOutlook:
    """Return the outlook for these held-out risks, of which there must be some of each kind."""
    precision = wishes.precision or (spec.policy and spec.policy.block_precision) or DEFAULT_TARGET
    recall = wishes.recall or (spec.policy and spec.policy.review_recall) or DEFAULT_TARGET
    # The best recall in reach is the one that no miss among the harmful labels would show.
    most_recall = RECALL_ERROR ** (1 / len(risks.harmful))
    best_recall = recall if recall < most_recall else _rounded_down(most_recall)
    review = review_cutoff(risks.harmful, best_recall) or 0.0
    own_share = round(len(risks.harmful) / (len(risks.harmful) + len(risks.harmless)), 6)
    shares = sorted(set(wishes.prevalences or (own_share, *PREVALENCES)), reverse=True)
    scenarios = [_scenario(risks, share, precision, review) for share in shares]
    # A target that is too high for the traffic is safe, as nothing is blocked. It is lowered only if that is certain.
    in_reach = [scenario.block_precision or 0 for scenario in scenarios]
    useful = [target for target in in_reach if target >= LOWEST_SUGGESTED]
    suggested = (min if wishes.prevalences else max)(useful, default=precision)
    return PolicyOutlook(
        harmless,
        not spec.harmless_keys,
        len(risks.harmless),
        len(risks.harmful),
        Targets(precision, recall),
        Targets(suggested, best_recall if best_recall >= min(recall, LOWEST_SUGGESTED) else recall),
        best_recall,
        review,
        scenarios,
    )


def _scenario(risks: LabelRisks, prevalence: float, precision: float, review: float) -> Scenario:
    wanted = outlook(risks.harmless, risks.harmful, prevalence, precision)
    reached = wanted.threshold is not None
    target = precision if reached else _rounded_down(1 - HEADROOM * (1 - wanted.best_precision)) or None
    threshold = outlook(risks.harmless, risks.harmful, prevalence, target).threshold if target else None
    block = UNREACHABLE if threshold is None else threshold
    # Each array is for the harmless and the harmful. A document with no evidence goes to review whatever its risk.
    mix, ranked = np.array([1 - prevalence, prevalence]), 1 - np.array(risks.without_evidence)
    blocked, allowed = (
        ranked * [np.mean(compare(risks.harmless, at)), np.mean(compare(risks.harmful, at))]
        for compare, at in ((np.greater_equal, block), (np.less, review_beside(block, review)))
    )
    # A threshold lies just above one label's risk, so a new harmless document has one chance more of reaching it.
    wrong, right = (mix * (blocked + np.array([1 / len(risks.harmless), 0]))).tolist()
    return Scenario(
        prevalence=prevalence,
        reached=reached,
        block_precision=target,
        block_threshold=threshold,
        precision=None if threshold is None else right / (right + wrong),
        recall=blocked.item(1),
        review_load=max(float(mix @ (1 - blocked - allowed)), 0.0),
        recall_with_review=1 - allowed.item(1),
        more_harmless_labels=wanted.more_harmless and rounded(wanted.more_harmless),
    )


def _rounded_down(share: float) -> float:
    """Return a lower share that is short enough to type.

    >>> _rounded_down(0.8765), _rounded_down(0.99876)
    (0.87, 0.9987)
    """
    scale = 10 ** (2 - math.ceil(math.log10(1 - share)))
    return float(max(math.ceil(share * scale) - 1, 0) / scale)
