"""Deciding on a batch of scores, and writing the decisions as JSON."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.compiled import at, kernel, signed, step
from stream_nb.model.delta import Bytes, Floats, Ints
from stream_nb.model.text.hashing import absorb
from stream_nb.model.vectors import CHUNK, copy_chunk, leading_zeros, store_eight

# A row of decisions: these columns, then the classes from the likeliest down.
STATUS, ACTION, EXPLAINED, RANKED = range(4)
OK, TIE, NO_EVIDENCE, NOT_READY, INVALID = range(5)
NO_POLICY, ALLOW, REVIEW, BLOCK = range(4)
# The numbers of the pieces of JSON: one per status, one per action, these, and then each class's quoted name.
ACTION_PIECES = 5
OPENING, NULL, PROBABILITIES, AUDIT, EVIDENCE, CLASS_PIECES = range(9, 15)

TIE_TOLERANCE = 1e-9
KEY_LANES = 16  # whole vectors, so that ranking has no scalar tail
LONGEST_NUMBER = 14

_CLASS_MASK = (1 << 20) - 1  # a ranking key is a probability's bits, with the class in place of the lowest ones
_QUOTE, _BACKSLASH, _COLON, _COMMA, _CLOSE, _NEWLINE, _POINT = b'"\\:,}\n.'
_ZEROS = int.from_bytes(b"00000000", "little")
_ZERO_POINT = int.from_bytes(b"0.000000", "little")
_EXPONENT = int.from_bytes(b"e-", "little")
_LIFT_BITS = 200  # multiplying by this power of two makes even subnormal numbers normal
_LIFT = 2.0**_LIFT_BITS
_DECADES = np.array([float(Fraction(2**_LIFT_BITS, 10**places)) for places in range(326)])
_TO_EIGHT_DIGITS = np.array([10 ** (places + 7) / 2**_LIFT_BITS for places in range(326)])
_FOUR_DIGITS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), "<u4")


@kernel
def decide(
    probabilities: Floats,
    informed: NDArray[np.bool_],
    rules: Floats,
    has_policy: bool,
    keys: Ints,
    decisions: Ints,
) -> None:
    """Fills `decisions`, which has zeros but for INVALID statuses. A rule is (action, class, threshold)."""
    classes = probabilities.shape[1]
    for row in range(len(decisions)):
        decision, chances = decisions[row], probabilities[row]
        if decision[STATUS] != INVALID:
            if classes < 2:
                decision[STATUS] = NOT_READY
            else:
                _rank(chances, keys, decision)
                best, second = chances[at(decision[RANKED])], chances[at(decision[RANKED + 1])]
                decision[STATUS] = NO_EVIDENCE if not informed[row] else TIE * (best - second <= TIE_TOLERANCE * best)
        decision[EXPLAINED] = decision[RANKED]
        if has_policy:
            decision[ACTION] = _apply_rules(chances, rules, decision) if decision[STATUS] == OK else REVIEW


@step
def _rank(chances: Floats, keys: Ints, decision: Ints) -> None:
    if len(chances) == 2:
        decision[RANKED], decision[RANKED + 1] = chances[1] > chances[0], chances[1] <= chances[0]
        return
    for index in range(len(chances)):
        keys[index] = (np.float64(chances[index]).view(np.int64) | _CLASS_MASK) - index
    # Each pass finds the nearest key below the last one: greater keys wrap around. It has no branch to mispredict.
    ceiling = np.uint64(1 << 62)
    for column in range(RANKED, len(decision)):
        nearest = ceiling
        for index in range(len(keys)):
            nearest = min(nearest, ceiling - np.uint64(keys[index]))
        key = ceiling - nearest
        decision[column] = _CLASS_MASK - (signed(key) & _CLASS_MASK)
        ceiling = key - np.uint64(1)


@step
def _apply_rules(chances: Floats, rules: Floats, decision: Ints) -> int:
    action, strongest = ALLOW, 0.0
    for rule in range(len(rules)):
        rule_action, index = int(rules[rule, 0]), int(rules[rule, 1])
        chance = chances[index]
        if chance >= rules[rule, 2] and (rule_action > action or (rule_action == action and chance > strongest)):
            action, strongest, decision[EXPLAINED] = rule_action, chance, index
    return action


@kernel
def write(
    probabilities: Floats,
    decisions: Ints,
    listed: int,
    pieces: Bytes,
    piece_starts: Ints,
    text: Bytes,
    ids_start: int,
    evidence_starts: Ints,
    audit_share: float,
    audit_seed: int,
    out: Bytes,
    ends: Ints,
) -> int:
    """`text` holds the model and version fields, then a JSON array of the ids, then each row's evidence, if any."""
    classes = probabilities.shape[1]
    end = signed(0)
    id_end = ids_start
    for row in range(len(decisions)):
        status, action = decisions[row, STATUS], decisions[row, ACTION]
        id_start = id_end + 1
        id_end = _string_end(text, id_start)
        end = _piece(out, end, pieces, piece_starts, OPENING)
        end = _copy(out, end, text, id_start, id_end)
        end = _copy(out, end, text, 0, ids_start)
        end = _piece(out, end, pieces, piece_starts, status)
        labeled = status in (OK, NO_EVIDENCE)
        end = _piece(out, end, pieces, piece_starts, CLASS_PIECES + decisions[row, RANKED] if labeled else NULL)
        end = _piece(out, end, pieces, piece_starts, PROBABILITIES)
        if status < NOT_READY and listed:
            for rank in range(listed):
                index = rank if listed == classes else decisions[row, RANKED + rank]
                end = _piece(out, end, pieces, piece_starts, CLASS_PIECES + index)
                out[at(end)] = _COLON
                end = _probability(out, end + 1, probabilities[row, at(index)])
                out[at(end)] = _COMMA
                end += 1
            end -= 1
        out[at(end)] = _CLOSE
        end = _piece(out, end + 1, pieces, piece_starts, ACTION_PIECES + action)
        if audit_share and action != REVIEW and _draw(text, id_start, id_end, audit_seed) < audit_share:
            end = _piece(out, end, pieces, piece_starts, AUDIT)
        if len(evidence_starts) and evidence_starts[row + 1] > evidence_starts[row]:
            end = _piece(out, end, pieces, piece_starts, EVIDENCE)
            end = _copy(out, end, text, evidence_starts[row], evidence_starts[row + 1])
        out[at(end)], out[at(end + 1)] = _CLOSE, _NEWLINE
        end += 2
        ends[row] = end
    return end


@step
def _string_end(text: Bytes, start: int) -> int:
    if text[at(start)] != _QUOTE:
        raise TypeError("ids must be strings")
    index = start + 1
    while text[at(index)] != _QUOTE:
        if text[at(index)] == _BACKSLASH:
            index += 1
        index += 1
    return index + 1


@step
def _copy(out: Bytes, end: int, source: Bytes, start: int, stop: int) -> int:
    copy_chunk(out, end, source, start)
    done = CHUNK
    while done < stop - start:
        copy_chunk(out, end + done, source, start + done)
        done += CHUNK
    return end + stop - start


@step
def _piece(out: Bytes, end: int, pieces: Bytes, starts: Ints, number: int) -> int:
    return _copy(out, end, pieces, starts[at(number)], starts[at(number + 1)])


@step
def _draw(text: Bytes, start: int, stop: int, seed: int) -> float:
    """A number in [0, 1) that depends only on the seed and text[start:stop]."""
    state = np.uint64(seed)
    for index in range(start, stop):
        state = absorb(state, np.uint64(text[at(index)]))
    return float(absorb(absorb(state, np.uint64(0)), np.uint64(0)) >> np.uint64(11)) / 2.0**53


@step
def _probability(out: Bytes, end: int, value: float) -> int:
    """Eight significant digits, without trailing zeros: 0.25, 0.00012345678, 7.1e-24."""
    if not 0 < value < 0.999999995:
        store_eight(out, end, _ZERO_POINT + (value > 0))
        return end + 3
    lifted = value * _LIFT
    exponent = (np.float64(lifted).view(np.int64) >> 52) - 1023 - _LIFT_BITS
    places = -(exponent * 78913 >> 18)  # times log10(2): the first digit's decimal place, or one past it
    places -= lifted >= _DECADES[at(places - 1)]
    number = int(lifted * _TO_EIGHT_DIGITS[at(places)] + 0.5)
    if number == 100_000_000:
        number, places = 10_000_000, places - 1
    high = at(number) // at(10_000)
    digits = signed(_FOUR_DIGITS[high]) | signed(_FOUR_DIGITS[at(number) - high * at(10_000)]) << 32
    length = 8 - (leading_zeros(digits ^ _ZEROS) >> 3)
    if places <= 4:
        store_eight(out, end, _ZERO_POINT)
        store_eight(out, end + places + 1, digits)
        return int(end + places + 1 + length)
    store_eight(out, end + 1, digits)
    out[at(end)], out[at(end + 1)] = digits & 0xFF, _POINT
    end += length + (length > 1)
    width = 2 + (places >= 100)
    store_eight(out, end, _EXPONENT | signed(_FOUR_DIGITS[at(places)]) >> 8 * (4 - width) << 16)
    return int(end + 2 + width)
