"""Where a deployment's labels came from: the answers of `sources`, `suspects` and `history`."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.ledger.history import ClaimRecord, describe_history
from stream_nb.ledger.source_records import SourceRecord
from stream_nb.ledger.suspects import Suspect
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.unread import unread_in_own_topic
from stream_nb.store import follower
from stream_nb.store.build import Build
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.page_index import PageIndex
from stream_nb.store.replica import Replica


class Sources(Struct):
    models: dict[str, dict[str, SourceRecord]]


class Suspects(Struct):
    models: dict[str, list[Suspect]]


class History(Struct):
    id: str
    models: dict[str, list[ClaimRecord]]


def models_with_ledgers(deployment: Deployment, only: str | None) -> list[str]:
    """Return the model that was asked for, or else all that hold labels."""
    names = list(deployment.catalogs) if only is None else [deployment.settings.model_named(only)]
    found = [name for name in names if not deployment.catalogs[name].require(scoring=True).plan.counts_only]
    if not found:
        raise StreamNBError(f"model {names[0]} holds only counts, so it has no labels to show; import a full export")
    return found


def live_ledger(deployment: Deployment, name: str, replicas: Mapping[str, Replica] | None = None) -> RedisLedger:
    """Return the ledger of the build that scores. The model is loaded, unless a replica has it already."""
    catalog = deployment.catalogs[name]
    head = catalog.head()
    if not head.live:
        raise Unavailable(f"model {name} is still learning its topics; watch `stream-nb status`, and try again")
    build, spec = catalog.build(head.live), deployment.settings.models[name]
    loaded = replicas[name].follower(build) if replicas and not head.next else follower.load(build, spec)
    return RedisLedger(loaded, deployment.control.removals)


def read_history(
    deployment: Deployment, id: str, only: str | None = None, index_of: Callable[[Build], PageIndex] = PageIndex
) -> History:
    """Return each model's claims on an id, without any that a recorded removal covers."""
    result = History(id, {})
    for name in models_with_ledgers(deployment, only):
        build = deployment.catalogs[name].require(scoring=True)
        # The offsets are taken first, so a claim that is learned meanwhile is found in one place or the other.
        unread = list(unread_in_own_topic(deployment, {id}, [build.state().offsets], {build.plan.recipe.learns}))
        held = [claim for page in index_of(build).read_all([id]) for claim in page.get(id, [])]
        deployment.control.refresh()
        removals = deployment.control.removals()
        result.models[name] = describe_history(
            [claim for claim in held if not removals.cover(id, claim)],
            build.plan.recipe.ranks,
            [claim for _, claim in unread if not removals.cover(id, claim)],
        )
    return result
