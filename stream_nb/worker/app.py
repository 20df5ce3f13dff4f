"""Builds a Faust app around our transport."""

from collections.abc import Callable
from typing import Any

import faust
import mode
from faust.transport.drivers import aiokafka as driver

from stream_nb.service.deployment import Deployment
from stream_nb.worker.compat import ConsumerOnlyApp
from stream_nb.worker.transport import Agent, Fetch, FetchConsumer

COMMIT_INTERVAL = 0.3


class AsIs(faust.Schema):  # type: ignore[type-arg]
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


def make_app(deployment: Deployment, agent: Agent, fail: Callable[[Exception], None]) -> faust.App:
    """Return an app with one agent, which passes each fetch to `agent.handle`."""

    class Consumer(FetchConsumer):
        pass

    class Transport(driver.Transport):
        pass

    Consumer.deployment, Consumer.agent, Consumer.fail = deployment, agent, staticmethod(fail)
    Transport.Consumer = Consumer
    app = ConsumerOnlyApp(
        agent.group,
        broker="kafka://unused",  # `make_client` connects
        env_prefix="STREAM_NB_FAUST_",  # no such variable is allowed, so none overrides these
        agent_supervisor=mode.CrashingSupervisor,
        broker_commit_interval=COMMIT_INTERVAL,
        broker_session_timeout=deployment.settings.session_timeout,
        stream_buffer_maxsize=1,
        stream_recovery_delay=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    app.transport = Transport(app.conf.broker_consumer, app)

    @app.agent(app.topic(*agent.topics, schema=AsIs(), acks=False), name=agent.group)
    async def consume(fetches: faust.StreamT[Fetch]) -> None:
        async for fetch in fetches:
            await consumer_of(app).handle(fetch)

    return app


def consumer_of(app: faust.App) -> FetchConsumer:
    assert isinstance(app.consumer, FetchConsumer)
    return app.consumer
