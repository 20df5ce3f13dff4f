"""Moving a model between Redis and a file."""

import hashlib
from pathlib import Path

from stream_nb.errors import HistoryLost, InvalidInput, StreamNBError, Unavailable
from stream_nb.kafka.control import Origin
from stream_nb.ledger.admission import is_listed
from stream_nb.ledger.archive import Archive, Header, write_archive
from stream_nb.ledger.counts_file import load_counts
from stream_nb.ledger.refit import refit
from stream_nb.service.deployment import Deployment
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.housekeeping import tidy_now
from stream_nb.service.upkeep.readable import starting_progress
from stream_nb.store import follower
from stream_nb.store.build import Build
from stream_nb.store.damage import Damaged
from stream_nb.store.page_index import PageIndex


def export_model(deployment: Deployment, model: str, path: Path, counts_only: bool) -> Header:
    catalog, spec = deployment.catalogs[model], deployment.settings.models[model]
    if _is_being_relearned(deployment, model):  # the file would be partial, and might overwrite the only backup
        raise Unavailable(f"model {model} is being relearned; export it once `stream-nb status` shows it ready")
    build, newest = catalog.require(scoring=True), catalog.require()
    if newest.plan.origin != build.plan.origin:  # after an import or --skip-missing, Kafka continues only the new one
        build = newest
    state, recipe = build.state(), build.plan.recipe  # before the scan: a claim read twice still counts once
    counts_only |= build.plan.counts_only
    classes = list(build.documents())
    header = Header(model, recipe.applied_to(spec), recipe, state.meta.version, classes, counts_only)
    if counts_only:
        write_archive(path, header, counts=(piece.encode() for piece in follower.load(build, spec).model.snapshot()))
    else:  # an import takes the copies of all earlier records, so any that are still unread are not missed
        header.horizon, header.offsets = state.fence.horizon, state.offsets
        write_archive(path, header, PageIndex(build).scan(state))
    return header


def _is_being_relearned(deployment: Deployment, model: str) -> bool:
    """Return whether no build is known to be whole. One from an import or --skip-missing is, even before it is live."""
    head = deployment.catalogs[model].head()
    if head.live or not head.next:
        return False
    deployment.control.refresh()
    origins = deployment.control.origins
    return bool(head.kept) or not (model in origins and origins[model][1].needs)


def _is_empty(build: Build) -> bool:
    try:
        return not (build.state().meta.ids or build.documents())
    except Damaged:
        return False


def import_model(deployment: Deployment, model: str, path: Path, replace: bool, skip_missing: bool) -> bool:
    """Replace the model once the whole file has been read. Return whether learning resumes at the file's offsets."""
    archive, catalog, control = Archive(path), deployment.catalogs[model], deployment.control
    header, head = archive.header, catalog.head()
    if not replace and (head.kept or not all(_is_empty(catalog.build(id)) for id in head.builds)):
        raise StreamNBError(f"model {model} is not empty; import into another model, or add --replace to discard it")
    recipe = header.recipe if header.counts_only else deployment.recipe(model)
    if unlisted := [name for name in header.classes if not is_listed(name, recipe.classes)]:
        raise InvalidInput(f"{path} has the class {unlisted[0]!r}, which is not in the model's `classes`; add it there")
    deployment.cluster.ensure_topics()
    control.refresh()
    if not skip_missing:
        control.require_whole()

    logs = deployment.logs("labeled")
    starts = deployment.cluster.offsets(logs, "end" if header.counts_only else "first")
    resumed = {key: offset for key, offset in header.offsets.items() if key in starts}
    try:
        progress = starting_progress(deployment, model, starts | resumed, skip_missing)
    except HistoryLost:
        raise StreamNBError(f"Kafka has lost labels that came after {path}; add --skip-missing to go on") from None
    starts = {key: at.offset for key, at in progress.items()}

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    origin = Origin(model, starts, True, f"{path.name} (SHA-256 {digest[:12]})", digest, control.first)
    with builds.staged(deployment, model, recipe, -1, progress, header.horizon, header.counts_only) as build:
        ledger = builds.ledger_of(deployment, model, build)
        ledger.fill(archive.pages())
        for delta in load_counts(archive).snapshot() if header.counts_only else ():
            ledger.append(delta)
        if not header.counts_only:
            refit(ledger)
        if model not in control.origins or control.origins[model][1] != origin:
            control.publish([origin])
        build.set_origin(control.origins[model][0])
        while not catalog.install(build, catalog.head()):
            pass
    tidy_now(deployment, model)
    return bool(resumed)
