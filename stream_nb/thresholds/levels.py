"""Risks as ranks among the held-out risks of the harmless labels, that is, as conformal p-values.

A *level* is a false-alarm rate, and its *cutoff* the lowest risk that at most that share of harmless documents reach.
Traffic is counted by level and not by risk, so that the counts keep their meaning when the model is refitted.
"""

from collections.abc import Collection, Sequence

import numpy as np

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.documents import class_key
from stream_nb.thresholds.bounds import most_events

FALSE_ALARMS = np.geomspace(1e-6, 0.5, 140)  # the levels, strictest first, about 10% apart
# Further cutoffs, below which these shares of the harmless labels lie. They show whether the labels resemble traffic.
LOW_SHARES = 0.5 ** np.arange(1, 9.5, 0.5)
LEVELS = len(FALSE_ALARMS)
NO_LEVEL = LEVELS  # the bin between the two kinds of cutoff; it also takes documents that could not be ranked
BINS = LEVELS + 1 + len(LOW_SHARES)
FALSE_ALARM_ERROR = 0.01  # the chance that a cutoff's true false-alarm rate is above its level
RECALL_ERROR = 0.05
UNREACHABLE = 2.0  # a cutoff above every risk


def harmful_columns(classes: Sequence[str], harmless: Collection[str]) -> Flags:
    """Return which of these classes are harmful, given the keys of the harmless ones."""
    return np.array([class_key(name) not in harmless for name in classes], bool)


def risks_of(probabilities: Floats, harmful: Flags) -> Floats:
    """Return each row's probability of all the harmful classes together."""
    return np.asarray(np.minimum(np.einsum("ij,j->i", probabilities, harmful.astype(float)), 1.0))


def cutoffs_of(harmless_risks: Floats) -> Floats:
    """Return the cutoff of each level and then of each of LOW_SHARES, falling."""
    rising = np.sort(harmless_risks)
    allowed = most_events(len(rising), FALSE_ALARMS, FALSE_ALARM_ERROR)
    # Just above a label's risk, so that ties with it are not blocked. An `allowed` of -1 picks the last entry.
    above = np.append(np.nextafter(rising[::-1], np.inf), UNREACHABLE)[allowed]
    below = np.append(rising, 0.0)[(LOW_SHARES * len(rising)).astype(int)]
    return np.concatenate((above, below))


def bins_of(risks: Floats, cutoffs: Floats) -> Ints:
    """Return, for each risk, the strictest level whose cutoff it reaches, or a later bin if there is none."""
    return len(cutoffs) - cutoffs[::-1].searchsorted(risks, "right")


def review_cutoff(harmful_risks: Floats, recall: float) -> float | None:
    """Return the highest risk that the share `recall` of harmful documents reach, or None if the labels are too few."""
    missed = int(most_events(len(harmful_risks), 1 - recall, RECALL_ERROR))
    return float(np.partition(harmful_risks, missed)[missed]) if missed >= 0 else None
