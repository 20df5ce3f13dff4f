"""Prometheus's `promtool`: taken from the PATH, or else unpacked once from Debian's package, which needs no root."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from stream_nb.local.programs import fetched_once, on_path

ALERTS = Path(__file__).parents[1] / "deploy/prometheus/alerts.yml"


def promtool(*arguments):
    """Return its output, which must be that of a success."""
    program = on_path("promtool", "--version", r"version (\d+)", oldest=2)
    if not program and not shutil.which("apt-get"):
        pytest.skip("put promtool on the PATH; only a system with apt can fetch it")
    return _output(program or fetched_once("promtool", _unpack) / "promtool", *arguments)


def check_firing(directory, series, alert):
    """Check that only `alert`, if any, is firing after an hour in which two workers report these series each minute."""
    inputs = [
        {"series": "stream_nb_" + name.replace("{", f'{{job="j",instance="{worker}",'), "values": values}
        for name, values in series.items()
        for worker in "ab"
    ]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [{"labels": f'{{alertname="StreamNB{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (directory / "alerts.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    assert "SUCCESS" in promtool("test", "rules", directory / "alerts.json")


def _unpack(target):
    """conda-forge's Prometheus comes without promtool. Debian has a package for it alone from version 13."""
    work = target / "apt"
    (work / "lists/partial").mkdir(parents=True)
    own_lists = "-o", f"Dir::State::Lists={work / 'lists'}", "-o", f"Dir::Cache={work}"
    _output("apt-get", *own_lists, "update")
    separate = "promtool" in _output("apt-cache", *own_lists, "pkgnames", "promtool").split()
    _output("apt-get", *own_lists, "download", "promtool" if separate else "prometheus", cwd=work)
    _output("dpkg-deb", "--extract", *work.glob("*.deb"), work)
    shutil.move(work / "usr/bin/promtool", target)
    shutil.rmtree(work)


def _output(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
