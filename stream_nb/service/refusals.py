"""Claims that a model refuses for what it holds already. That depends on order, so each refusal is recorded."""

from collections.abc import Sequence

from stream_nb.cluster.control import EVERY_MODEL, Refusal
from stream_nb.model.admission import Admission
from stream_nb.model.claims import Claim
from stream_nb.model.model import Model
from stream_nb.model.recipe import Recipe
from stream_nb.service.deployment import Deployment
from stream_nb.service.labeled_records import Row
from stream_nb.service.marks import Marks
from stream_nb.store.transaction import Transaction

# On one id. Its whole entry is read and written with each claim, so it must not grow for ever.
CLAIMS_OF_A_SOURCE, CLAIMS, ENTRY_BYTES = 1000, 10_000, 8_000_000


def refusals(
    deployment: Deployment,
    name: str,
    model: Model,
    recipe: Recipe,
    marks: Marks,
    read: Transaction,
    rows: Sequence[Row],
) -> dict[int, str]:
    """Reasons by index. New ones are in the control topic before this returns."""
    control, claims = deployment.control, [row.claims[recipe.learns] for row in rows]
    earlier: dict[int, str] = {}
    own, unmatched = control.refusals_for(name, recipe.learns), control.refusals_for(EVERY_MODEL)
    for index, row in enumerate(rows) if own or unmatched else ():
        place = row.key, row.offset
        if reason := own.get(place) or (claims[index].waits and unmatched.get(place)):
            earlier[index] = reason

    new: dict[int, str] = {}
    for index, row in enumerate(rows) if read.held else ():
        unjudged = row.id in read.held and index not in earlier and not marks.replayed(row)
        if unjudged and (reason := _overfull(read.held[row.id], read.size_of(row.id), claims[index])):
            new[index] = reason
    admission = Admission(model, recipe.classes, deployment.settings.limits.classes)
    new |= admission.refusals(claims, lambda index: marks.replayed(rows[index]), skip=earlier.keys() | new.keys())

    by_reason: dict[str, dict[str, list[int]]] = {}
    for index, reason in new.items():
        if reason != admission.UNLISTED:  # that one follows from the settings alone
            by_reason.setdefault(reason, {}).setdefault(rows[index].key, []).append(rows[index].offset)
    control.publish(Refusal(name, offsets, reason, recipe.learns) for reason, offsets in by_reason.items())
    return earlier | new


def _overfull(entry: list[Claim], size: int, claim: Claim) -> str | None:
    if (len(entry) < CLAIMS_OF_A_SOURCE and size < ENTRY_BYTES) or any(c.position == claim.position for c in entry):
        return None
    if len(entry) >= CLAIMS or sum(held.source == claim.source for held in entry) >= CLAIMS_OF_A_SOURCE:
        return "this id has too many claims already; give each document its own id, or erase this one"
    adds_content = claim.features or (claim.text and all(held.text != claim.text for held in entry))
    if size >= ENTRY_BYTES and adds_content:
        return "this id has too many versions of its document; give each document its own id, or erase this one"
    return None
