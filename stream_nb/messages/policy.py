"""From probabilities to a status and an action."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.documents import class_key
from stream_nb.native.jit import jit_helper, kernel, signed, unsigned
from stream_nb.spec import Policy

# A row of decisions: these columns, then the classes from the likeliest down.
STATUS, ACTION, EXPLAINED, RANKED = range(4)
OK, TIE, NO_EVIDENCE, NOT_READY, INVALID = range(5)
NO_POLICY, ALLOW, REVIEW, BLOCK = range(4)
_NO_RULES = np.empty((0, 3))
TIE_TOLERANCE = 1e-9
KEY_LANES = 16  # ranking keys are padded to a multiple of this, so that the loop over them is all SIMD
_CLASS_MASK = (1 << 20) - 1  # a ranking key is a probability's bits, with the class in place of the lowest ones


@kernel
def decide(
    probabilities: Floats,
    informed: NDArray[np.bool_],
    rules: Floats,
    has_policy: bool,
    keys: Ints,
    decisions: Ints,
) -> None:
    """Fill `decisions`, which starts as zeros except for INVALID statuses. A rule is (action, class, threshold)."""
    classes = probabilities.shape[1]
    for row in range(len(decisions)):
        decision, own = decisions[row], probabilities[row]
        if decision[STATUS] != INVALID:
            if classes < 2:
                decision[STATUS] = NOT_READY
            else:
                _rank(own, keys, decision)
                best, second = own[unsigned(decision[RANKED])], own[unsigned(decision[RANKED + 1])]
                decision[STATUS] = NO_EVIDENCE if not informed[row] else TIE * (best - second <= TIE_TOLERANCE * best)
        decision[EXPLAINED] = decision[RANKED]
        if has_policy:
            decision[ACTION] = _apply_rules(own, rules, decision) if decision[STATUS] == OK else REVIEW


@kernel
def apply_thresholds(
    probabilities: Floats, harmful: Flags, risks: Floats, block: float, review: float, decisions: Ints
) -> None:
    """Raise each action to what its risk calls for. The likeliest harmful class then explains it."""
    for row in range(len(decisions)):
        decision = decisions[row]
        action = BLOCK if risks[row] >= block else REVIEW if risks[row] >= review else ALLOW
        if decision[STATUS] == OK and action > decision[ACTION]:
            decision[ACTION], strongest = action, -1.0
            for index in range(len(harmful)):
                if harmful[index] and probabilities[row, index] > strongest:
                    decision[EXPLAINED], strongest = index, probabilities[row, index]


@jit_helper
def _rank(probabilities: Floats, keys: Ints, decision: Ints) -> None:
    if len(probabilities) == 2:
        decision[RANKED], decision[RANKED + 1] = (
            probabilities[1] > probabilities[0],
            probabilities[1] <= probabilities[0],
        )
        return
    for index in range(len(probabilities)):
        keys[index] = (np.float64(probabilities[index]).view(np.int64) | _CLASS_MASK) - index
    # Each pass finds the nearest key below the last one: greater keys wrap around. It has no branch to mispredict.
    ceiling = np.uint64(1 << 62)
    for column in range(RANKED, len(decision)):
        nearest = ceiling
        for index in range(len(keys)):
            nearest = min(nearest, ceiling - np.uint64(keys[index]))
        key = ceiling - nearest
        decision[column] = _CLASS_MASK - (signed(key) & _CLASS_MASK)
        ceiling = key - np.uint64(1)


@jit_helper
def _apply_rules(probabilities: Floats, rules: Floats, decision: Ints) -> int:
    action, strongest = ALLOW, 0.0
    for rule in range(len(rules)):
        rule_action, index = int(rules[rule, 0]), int(rules[rule, 1])
        probability = probabilities[index]
        if probability >= rules[rule, 2] and (
            rule_action > action or (rule_action == action and probability > strongest)
        ):
            action, strongest, decision[EXPLAINED] = rule_action, probability, index
    return action


def policy_rules(policy: Policy | None, class_indexes: dict[str, int]) -> Floats:
    """Return the policy as rows of (action, class index, threshold), leaving out classes not learned yet."""
    if policy is None:
        return _NO_RULES
    rules = [
        (action, index, threshold)
        for action, thresholds in ((BLOCK, policy.block), (REVIEW, policy.review))
        for name, threshold in thresholds.items()
        if (index := class_indexes.get(class_key(name))) is not None
    ]
    return np.array(rules, np.float64) if rules else _NO_RULES
