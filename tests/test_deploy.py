"""The deployment files name only settings, commands and metrics that exist, and agree with each other."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import click
import pytest
import yaml

from stream_nb.cli.main import cli
from stream_nb.settings import load_settings
from stream_nb.store.connection import Database
from tests.servers import KAFKA_IMAGE, REDIS_IMAGE

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
BASE = DEPLOY / "kubernetes/base"
MANUAL = (ROOT / "docs/operations.md").read_text()


def read(path):
    """The first document: in a manifest, the Deployment."""
    return next(yaml.safe_load_all(path.read_text()))


def container(manifest):
    return read(BASE / manifest)["spec"]["template"]["spec"]["containers"][0]


SERVICES = read(ROOT / "docker-compose.yml")["services"]


@pytest.fixture
def cluster_settings():
    generators = read(BASE / "kustomization.yaml")["configMapGenerator"]
    variables = dict(literal.split("=", 1) for generator in generators for literal in generator.get("literals", ()))
    return load_settings(BASE / "stream-nb.toml", variables)


def test_every_variable_names_a_setting(tmp_path):
    files = [ROOT / "docker-compose.yml", *(path for path in DEPLOY.rglob("*") if path.is_file())]
    variables = {name for path in files for name in re.findall(r"STREAM_NB_[A-Z_]+", path.read_text())}
    assert "STREAM_NB_BROKERS" in variables
    empty = tmp_path / "empty.toml"
    empty.touch()
    credentials = {"STREAM_NB_KAFKA__USERNAME": "user", "STREAM_NB_KAFKA__PASSWORD": "password"}
    for variable in variables:
        assert load_settings(empty, credentials | {variable: "1"}) != load_settings(empty, credentials), variable


@pytest.mark.parametrize(
    "arguments",
    [
        SERVICES["worker"]["command"],
        SERVICES["console"]["command"],
        container("worker.yaml")["args"],
        container("console.yaml")["args"],
    ],
)
def test_every_command_parses(arguments):
    name, *options = arguments
    command = cli.get_command(click.Context(cli), name)
    assert command is not None, name
    command.make_context(name, options)


def test_probes_reach_the_port_that_the_worker_listens_on(cluster_settings):
    worker = container("worker.yaml")
    ports = {port["name"]: port["containerPort"] for port in worker["ports"]}
    probed = {ports[worker[f"{probe}Probe"]["httpGet"]["port"]] for probe in ("startup", "liveness", "readiness")}
    assert probed == {cluster_settings.metrics_port}
    assert cluster_settings.metrics_host == "0.0.0.0"


def test_kubernetes_adds_no_variables_of_its_own():
    assert read(BASE / "pod.yaml")["spec"]["template"]["spec"]["enableServiceLinks"] is False


def test_scaling_follows_both_consumer_groups(cluster_settings):
    scaling = read(DEPLOY / "kubernetes/autoscaled/scaling.yaml")["spec"]
    groups = {trigger["metadata"]["consumerGroup"] for trigger in scaling["triggers"]}
    assert groups == {f"{cluster_settings.name}.predict", f"{cluster_settings.name}.learn"}
    assert scaling["maxReplicaCount"] <= cluster_settings.partitions


def test_compose_publishes_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_compose_runs_the_images_that_the_suite_tests():
    assert (SERVICES["kafka"]["image"], SERVICES["redis"]["image"]) == (KAFKA_IMAGE, REDIS_IMAGE)


def test_the_lock_holds_versions_only():
    lines = [line for line in (DEPLOY / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []


def dashboard_queries():
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    return panels + [variable["query"] for variable in dashboard["templating"]["list"]]


def alert_queries():
    return [rule["expr"] for group in read(DEPLOY / "prometheus/alerts.yml")["groups"] for rule in group["rules"]]


@pytest.mark.parametrize("queries", [dashboard_queries, alert_queries])
def test_queries_name_only_metrics_that_exist(queries):
    from stream_nb.service.metrics import REGISTRY

    suffixes = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
    exported = {family.name + suffix for family in REGISTRY.collect() for suffix in suffixes.get(family.type, [""])}
    named = set(re.findall(r"stream_nb_\w+", " ".join(queries())))
    assert named
    assert named <= exported


@pytest.mark.parametrize("queries", [dashboard_queries, alert_queries])
def test_lag_is_not_added_up_over_workers(queries):
    """Each worker reports the whole deployment's."""
    aggregations = re.findall(r"(\w+) by \([^)]*\) \((?:deriv\()?stream_nb_lag_records", " ".join(queries()))
    assert aggregations == ["max"] * " ".join(queries()).count("stream_nb_lag_records") != []


def test_the_manual_lists_every_metric():
    from stream_nb.service.metrics import REGISTRY

    listed = {name.removesuffix("_total") for name in re.findall(r"stream_nb_\w+", MANUAL)}
    assert listed == {family.name for family in REGISTRY.collect() if family.name.startswith("stream_nb_")}


def test_the_manuals_examples_are_accepted(tmp_path):
    for line in re.findall(r"^stream-nb (.*)", MANUAL, re.MULTILINE):
        name, *options = shlex.split(line, comments=True)
        cli.commands[name].make_context(name, options)
    security = (ROOT / "docs/security.md").read_text()
    (tmp_path / "example.toml").write_text(re.search(r"```toml(.*?)```", security, re.DOTALL)[1])
    assert load_settings(tmp_path / "example.toml", {}).kafka.protocol == "SASL_SSL"
    urls = re.findall(r"`(redis[\w+]*://\S+)`", security)
    assert [Database(url).address for url in urls].count("one:26379,two:26379") == 2  # it connects only when used


def test_the_image_installs_every_extra_that_users_need():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (installed,) = re.findall(r"/source\[(.*?)\]", (DEPLOY / "Dockerfile").read_text())
    assert set(installed.split(",")) == extras.keys() - {"test", "bench"}


@pytest.mark.parametrize(
    ("builder", "host", "chosen"),
    [(True, True, "x86-64-v3"), (True, False, "generic"), (False, True, "generic"), (False, False, "generic")],
)
def test_the_image_uses_avx2_only_if_it_was_compiled_and_the_host_has_it(tmp_path, builder, host, chosen):
    programs = {
        "ld.so": 'echo "  x86-64-v3$SUPPORT"; echo "  x86-64-v2 (supported, searched)"',
        "python": 'mkdir -p "$NUMBA_CACHE_DIR"; touch "$NUMBA_CACHE_DIR/for-$NUMBA_CPU_NAME"',
        "stream-nb": 'ls "$NUMBA_CACHE_DIR/for-$NUMBA_CPU_NAME" >&2 && echo "$NUMBA_CPU_NAME $1"',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def run(has_avx2, argument):
        variables = {"PATH": f"{tmp_path}:{os.defpath}", "SUPPORT": " (supported, searched)" * has_avx2}
        variables |= {"KERNELS": tmp_path / "built", "NUMBA_CACHE_DIR": tmp_path / "cache"}
        return subprocess.check_output([DEPLOY / "entrypoint", argument], env=variables, text=True)

    run(builder, "--compile")
    assert run(host, "two words") == f"{chosen} two words\n"
