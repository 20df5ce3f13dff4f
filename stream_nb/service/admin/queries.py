"""Loading the live model for a command, and listing its top features."""

from itertools import chain

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.ledger.scans import counted_pages
from stream_nb.messages.gate import Gate
from stream_nb.model.evidence import Evidence
from stream_nb.model.model import Model
from stream_nb.model.top_features import top_features
from stream_nb.service.deployment import Deployment
from stream_nb.store import follower
from stream_nb.store.page_index import PageIndex
from stream_nb.store.policy_state import PolicyState


def load_model(deployment: Deployment, name: str) -> Model:
    catalog = deployment.catalogs[name]
    build = catalog.require(scoring=True)
    if build.id != catalog.head().live:
        raise Unavailable(f"model {name} is still learning its topics; watch `stream-nb status`, and try again")
    return follower.load(build, deployment.settings.models[name]).model


def load_gate(deployment: Deployment, name: str) -> Gate:
    """Return the thresholds that the workers go by now."""
    gate, spec = Gate(), deployment.settings.models[name]
    if spec.targets:
        PolicyState(deployment.catalogs[name], spec).exchange(gate)
    return gate


def top(deployment: Deployment, name: str, model: Model, limit: int) -> dict[str, list[Evidence]]:
    build = deployment.catalogs[name].require(scoring=True)
    if build.plan.counts_only:
        raise StreamNBError(f"model {name} holds only counts, so its features have no names; import a full export")
    pages = counted_pages(PageIndex(build).scan_claims(), build.plan.recipe.ranks)
    return top_features(model, chain.from_iterable(pages), limit)
