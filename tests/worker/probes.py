"""Workers with their health server on, as a supervisor and Prometheus see them."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from stream_nb.local.own_process import WorkerProcess
from stream_nb.local.process import HOST, free_port
from stream_nb.service.admin.doctor import examine
from tests.deployment import eventually

LABELS = [{"id": "a", "text": "cheap pills", "label": "spam"}, {"id": "b", "text": "see you", "label": "ham"}]


class ProbedWorker(WorkerProcess):
    """`variables` override the site's settings. `prelude` is Python that runs first, to make something hang."""

    def __init__(self, site, role="all", prelude=None, **variables):
        self.health_port = free_port()
        variables = {"config": site.config, "metrics_port": self.health_port, **variables}
        variables = {f"STREAM_NB_{name.upper()}": value for name, value in variables.items()}
        super().__init__(site.directory / f"{site.name}-{len(site.workers)}", variables, role)
        if prelude:
            at = self._command.index("-m")
            self._command[at : at + 2] = "-c", f"{prelude}\nfrom stream_nb.cli.main import main\nmain()"
        site.workers.append(self)
        self.start()

    def get(self, path):
        return httpx.get(f"http://{HOST}:{self.health_port}{path}", timeout=30, trust_env=False)

    def wait_until_ready(self):
        eventually(lambda: self.get("/readyz").status_code == 200, 120)

    def wait_until_unready(self, cause):
        eventually(lambda: (answer := self.get("/readyz")).status_code == 503 and cause in answer.text)

    def metric(self, name, **labels):
        """Return a sample's value, or None if it is absent."""
        samples = (s for family in text_string_to_metric_families(self.get("/metrics").text) for s in family.samples)
        return next((s.value for s in samples if s.name == f"stream_nb_{name}" and s.labels == labels), None)


def stalls_named_by_doctor(site):
    found = examine(site.deployment)
    return "\n".join(one.message for one in found if one.check == "progress" and one.level == "problem")
