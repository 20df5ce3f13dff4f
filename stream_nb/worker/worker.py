"""One worker: a learn app and a predict app on one loop, and the threads around them."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

import faust
import uvloop

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.features.vectors.embedding import pinned
from stream_nb.kafka.client import MissingTopic, TopicInstance
from stream_nb.kafka.records import Partition, PartitionFetch, warm_up_records
from stream_nb.kafka.refusal_packing import RefusalPacker
from stream_nb.native.allocator import keep_buffers
from stream_nb.service import metrics
from stream_nb.service.background import SWITCH_INTERVAL, Background, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.authors import AuthorFinder
from stream_nb.service.late_labels.indexer import Indexer
from stream_nb.service.late_labels.matcher import LateLabels
from stream_nb.service.learning.learner import Learner
from stream_nb.service.progress import Task
from stream_nb.service.upkeep import builds
from stream_nb.service.upkeep.housekeeping import Housekeeper
from stream_nb.service.upkeep.input_copies import InputCopier
from stream_nb.service.upkeep.purge import Purger
from stream_nb.service.upkeep.repair import IndexRepair, ModelRepair
from stream_nb.settings import Settings
from stream_nb.store.replica import Replica
from stream_nb.store.stall_reports import StallReports
from stream_nb.thresholds.in_force import is_watched
from stream_nb.warm_up import warm_up
from stream_nb.worker import health
from stream_nb.worker.app import consumer_of, make_app
from stream_nb.worker.compat import FAUST_LOG
from stream_nb.worker.gauges import MEASURE_INTERVAL, Gauges
from stream_nb.worker.partition_progress import PartitionProgress
from stream_nb.worker.predict_offsets import PredictOffsets
from stream_nb.worker.predictor import Predictor
from stream_nb.worker.transport import GATHERED, PROMPT, Agent, Commit, StillAssigned
from stream_nb.worker.watchdog import KAFKA_TASK, Watchdog

log = logging.getLogger(__name__)

WorkerRole = Literal["all", "learn", "predict"]

STOP_SECONDS = 8
STUCK_SECONDS = 20  # beyond two session time-outs, with Kafka answering
CHECK_INTERVAL = 0.5
WATCH_INTERVAL = 2.0
COLLECT_INTERVAL = 10.0
IDLE_AFTER, IDLE_INTERVAL = 3.0, 1.0  # seconds without a change to a model, and between rounds of upkeep from then on


class _FaustWorker(faust.Worker):
    logger = FAUST_LOG

    def install_signal_handlers(self) -> None:
        """Install none. Ours are installed already, and Faust's would open a debugger on SIGUSR2."""

    async def on_execute(self) -> None:
        self.spinner = None


class Worker:
    def __init__(self, settings: Settings, role: WorkerRole) -> None:
        self._settings, self._role = settings, role
        self._deployment = Deployment(settings)
        self._background = Background(self._fail)
        self._loop = uvloop.new_event_loop()
        self._stop = asyncio.Event()
        self._failure: BaseException | None = None
        self._apps: list[faust.App] = []
        self._started: dict[faust.App, asyncio.Task[None]] = {}
        self._replicas: Mapping[str, Replica] = {}
        self._logs: dict[str, TopicInstance] = {}
        self._kafka_answers = self._reported_stall = False
        self._watchdog, self._gauges = Watchdog(settings, self._background.tasks), Gauges(self._deployment)

    def run(self) -> int:
        """Run until stopped, and return the exit status. Exit at once then: threads may hang on a dead server."""
        _tune_interpreter()
        asyncio.set_event_loop(self._loop)
        for number in (signal.SIGINT, signal.SIGTERM):
            self._loop.add_signal_handler(number, self._stop.set)
        if (port := self._settings.metrics_port) is not None:
            health.serve_health(self._settings.metrics_host, port, self._complaints, self._before_scrape)
        self._loop.run_until_complete(self._run())
        if isinstance(self._failure, StreamNBError):
            log.error("stopped: %s", self._failure)
        elif self._failure:
            log.error("stopped by an unexpected error; nothing is lost, so start it again", exc_info=self._failure)
        else:
            log.info("stopped")
        return 1 if self._failure else 0

    async def _run(self) -> None:
        serving = asyncio.create_task(self._serve())
        serving.add_done_callback(lambda task: None if task.cancelled() else self._fail(task.exception()))
        await self._stop.wait()
        self._background.stopping.set()
        serving.cancel()  # so that no app starts now
        if stopping := [asyncio.create_task(app.stop()) for app in self._started]:
            await asyncio.wait(stopping, timeout=STOP_SECONDS)

    def _fail(self, error: BaseException | None) -> None:
        if not self._stop.is_set() and not isinstance(error, Stopped):
            self._failure = self._failure or error
        self._loop.call_soon_threadsafe(self._stop.set)

    async def _serve(self) -> None:
        await asyncio.to_thread(self._background.retry, self._connect)
        await asyncio.to_thread(warm_up, self._settings.models.values(), refits=self._role != "predict")
        await asyncio.to_thread(warm_up_records)
        self._replicas = self._background.follow_models(self._deployment)
        self._background.repeat(KAFKA_TASK, self._watch_kafka, WATCH_INTERVAL)
        self._background.repeat("report", self._report_stalls, 1, watched=False)
        self._watchdog.start(self._fail, STOP_SECONDS + 2)
        if self._settings.metrics_port is not None:
            self._background.repeat("measure", self._gauges.measure, MEASURE_INTERVAL, watched=False)
            count_words = partial(self._gauges.measure_words, self._replicas)
            self._background.repeat("unknown words", count_words, MEASURE_INTERVAL, watched=False)
        scorer = None
        if self._role != "predict":
            await asyncio.to_thread(self._background.retry, ModelRepair(self._deployment).run)
            await asyncio.to_thread(self._background.retry, self._ask_for_recipes)
            self._apps.append(self._learn_app())
        if self._role != "learn":
            self._apps.append(scorer := await self._predict_app())
        gc.collect()
        gc.freeze()
        # The collector counts objects, not bytes, so a few cycles that hold large arrays would never set it off.
        self._background.repeat("collect garbage", gc.collect, COLLECT_INTERVAL, watched=False)
        log.info("worker of %s started, in the role %s", self._settings.name, self._role)
        for app in self._apps:
            # With no model, it would take partitions from workers that have one, and leave their documents waiting.
            while app is scorer and not self._has_models():
                await self._watch_apps(0.05)
            self._start(app)
        while True:
            await self._watch_apps(CHECK_INTERVAL)

    def _start(self, app: faust.App) -> None:
        agent = consumer_of(app).agent
        for task in (agent.progress.task, agent.committing):
            task.advance()
            self._background.tasks[task.name] = task
        worker = _FaustWorker(app, loop=self._loop, override_logging=False, redirect_stdouts=False, quiet=True)
        self._started[app] = asyncio.create_task(worker.start())

    def _connect(self) -> None:
        deployment = self._deployment
        deployment.database.require_no_eviction()
        deployment.cluster.ensure_topics()
        topics = {*self._settings.topics_of("labeled"), *self._settings.topics_of("unlabeled")}
        self._logs = {found.topic: found for found in deployment.cluster.logs([*topics, deployment.control.log.topic])}
        deployment.control.refresh()

    def _ask_for_recipes(self) -> None:
        """Request a rebuild of each model whose counting settings changed. The worker started last decides."""
        builds.record_short_label(self._deployment)
        for name, catalog in self._deployment.catalogs.items():
            stored = builds.learning_build(self._deployment, name).plan
            recipe = stored.recipe if stored.counts_only else pinned(self._deployment.recipe(name), stored.recipe)
            catalog.want(None if recipe == stored.recipe else recipe)

    def _learn_app(self) -> faust.App:
        deployment, background = self._deployment, self._background
        progress = PartitionProgress(Task("learn"))
        learner = Learner(deployment, self._replicas, self._logs, progress.advance)

        async def learn(runs: list[PartitionFetch], still_assigned: StillAssigned) -> dict[Partition, Commit]:
            marks = await asyncio.to_thread(
                background.retry, partial(learner.learn, runs, still_assigned), still_assigned, progress.task
            )
            return {partition: (mark.offset, mark.metadata) for partition, mark in marks.items()}

        topics = self._settings.topics_of("labeled")
        group, committing = deployment.group("learn"), Task("commit learned")
        app = self._app(Agent(group, topics, GATHERED, learner.positions, learn, background, progress, committing))

        def when_leading(work: Callable[[], object]) -> Callable[[], object]:
            # Kafka gives this partition to exactly one live worker, so no other election is needed.
            return lambda: consumer_of(app).owns(topics[0], 0) and work()

        def upkeep(work: Callable[[], object]) -> Callable[[], object]:
            return when_leading(self._seldom_while_idle(work))

        for name, replica in self._replicas.items():
            housekeeper = Housekeeper(deployment, name, replica)
            background.repeat(f"keep {name}", upkeep(housekeeper.run), 0.1)
            if is_watched(self._settings.models[name]):
                background.repeat(f"audits of {name}", upkeep(housekeeper.judge_audits), 0.2)
            background.repeat(f"sources of {name}", when_leading(housekeeper.watch_sources), 1, watched=False)
        # A repair may take long. The tasks that it holds up are watched.
        background.repeat("repair models", when_leading(ModelRepair(deployment).run), 0.5, watched=False)
        background.repeat("repair index", when_leading(IndexRepair(deployment, self._logs).run), 0.5, watched=False)
        background.repeat("late labels", upkeep(LateLabels(deployment, self._replicas).run), 0.1)
        background.repeat("authors", when_leading(AuthorFinder(deployment).run), 2, watched=False)
        background.repeat("purge", when_leading(Purger(deployment).run), 0.1, watched=False)
        background.repeat(
            "pack", when_leading(RefusalPacker(deployment.cluster, deployment.control).run), 60, watched=False
        )
        if len(topics) > 1:
            background.repeat("copy inputs", when_leading(InputCopier(deployment).run), 0.2)
        return app

    def _seldom_while_idle(self, work: Callable[[], object]) -> Callable[[], None]:
        """Return `work`, skipping most calls while no model changes. Each would only ask Redis for something to do."""
        done_at = 0.0

        def run() -> None:
            nonlocal done_at
            began, changed_at = time.monotonic(), max(replica.changed_at for replica in self._replicas.values())
            if began < changed_at + IDLE_AFTER or began > done_at + IDLE_INTERVAL:
                work()
                done_at = began

        return run

    async def _predict_app(self) -> faust.App:
        deployment, background = self._deployment, self._background
        indexer, offsets = Indexer(deployment, self._logs), PredictOffsets(deployment)
        progress, committing = PartitionProgress(Task("predict")), Task("commit predicted")
        words = None if self._settings.metrics_port is None else self._gauges.unknown_words
        predictor = Predictor(deployment, self._replicas, indexer, background, offsets, progress, words)
        await asyncio.to_thread(background.retry, offsets.mark_start)
        background.repeat("index", indexer.flush, 0.2)
        reading = deployment.group("predict"), self._settings.topics_of("unlabeled"), PROMPT, offsets.positions
        agent = Agent(*reading, predictor.predict, background, progress, committing, offsets.uncommitted_starts)
        return self._app(agent._replace(parts=predictor.parts))

    def _app(self, agent: Agent) -> faust.App:
        app = make_app(self._deployment, agent, self._fail)
        consumer_of(app)  # made here, on the loop's thread
        return app

    def _watch_kafka(self) -> None:
        """Ask Kafka for all that the agents need of it, and stop the worker if one of its topics was deleted."""
        cluster = self._deployment.cluster
        try:
            for found in (current := self._current_logs()):
                if found.name != self._logs[found.topic].name:
                    raise StreamNBError(
                        f"{found.topic} was deleted and made again; start the worker again to see what is lost"
                    )
            self._deployment.control.refresh()
            cluster.offsets(current, "end")
            for app in self._apps:
                cluster.committed(app.conf.id)
        except Unavailable:
            self._kafka_answers = False
            raise
        self._kafka_answers = True

    def _current_logs(self) -> list[TopicInstance]:
        with suppress(MissingTopic):
            return self._deployment.cluster.logs(list(self._logs))
        time.sleep(WATCH_INTERVAL)  # a broker that has just started may not know the topic yet
        try:
            return self._deployment.cluster.logs(list(self._logs))
        except MissingTopic as error:
            raise StreamNBError(f"a topic was deleted ({error})") from None

    def _report_stalls(self) -> None:
        stalls = list(self._watchdog.stalls().values())
        if stalls or self._reported_stall:
            with suppress(Unavailable):  # `doctor` then finds the worker by its offsets
                reports = StallReports(self._deployment.database, self._settings.name)
                reports.report(f"{socket.gethostname()} (process {os.getpid()})", stalls)
                self._reported_stall = bool(stalls)

    async def _watch_apps(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        for app, start in self._started.items():
            self._check(app, start, seconds)

    def _check(self, app: faust.App, start: asyncio.Task[None], seconds: float) -> None:
        """Raise if the app has failed or is stuck. Faust can stay alive and idle after a fatal group error."""
        consumer = consumer_of(app)
        if start.done() or app.crashed or consumer.failure:
            raise app.crash_reason or consumer.failure or start.exception() or StreamNBError("Faust stopped")
        if consumer.thread.fetcher_died:
            raise StreamNBError(f"{app.conf.id} has stopped fetching from Kafka; start the worker again")
        # Summed per check, so that time spent suspended or waiting for a server does not count as stuck.
        consumer.idle_seconds = consumer.idle_seconds + seconds if self._kafka_answers and not consumer.busy else 0
        if consumer.idle_seconds > 2 * self._settings.session_timeout + STUCK_SECONDS:
            raise StreamNBError(
                f"{app.conf.id} is stuck outside its group although Kafka answers; "
                "check that the brokers allow `session_timeout`, and start the worker again"
            )

    def _complaints(self) -> list[str]:
        """Return the reasons why the worker is not ready."""
        waiting = [f"model {name} is not ready" for name, replica in self._replicas.items() if replica.model is None]
        if not self._started or not all(consumer_of(app).has_joined for app in self._apps):
            waiting.append("it has yet to join its groups")
        return [*waiting, *self._watchdog.stalls().values()]

    def _before_scrape(self) -> None:
        self._gauges.publish(self._replicas)
        metrics.worker_ready.set(not self._complaints())
        stalls = self._watchdog.stalls()
        for name in list(self._background.tasks):
            metrics.stalled.labels(name).set(name in stalls)

    def _has_models(self) -> bool:
        return all(replica.model is not None for replica in self._replicas.values())


def _tune_interpreter() -> None:
    # Records are freed by reference counts; a collection would only walk the libraries' objects.
    gc.set_threshold(500_000, 20, 20)
    keep_buffers()
    sys.setswitchinterval(SWITCH_INTERVAL)
