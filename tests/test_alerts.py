"""Prometheus's own `promtool` accepts the alerts, and each fires when it should and only then."""

import json

import pytest

from tests.promtool import ALERTS, check_firing, promtool
from tests.test_deploy import dashboard_queries, read

NAMES = [rule["alert"].removeprefix("StreamNB") for group in read(ALERTS)["groups"] for rule in group["rules"]]

# A sample a minute, for an hour. "0+60x60" counts up by 60.
HEALTHY = {
    'model_ready{model="m"}': "1x60",
    'task_stalled{task="learn"}': "0x60",
    "worker_ready{}": "1x60",
    'lag_records{kind="labeled"}': "10x60",
    'records_total{kind="labeled"}': "0+6000x60",
    'dead_letters_total{kind="labeled"}': "0+1x60",
    'prediction_latency_seconds_bucket{le="0.1"}': "0+60x60",
    'prediction_latency_seconds_bucket{le="10"}': "0+60x60",
    'prediction_latency_seconds_bucket{le="+Inf"}': "0+60x60",
    'replica_staleness_seconds{model="m"}': "0x60",
    'model_log_loss{model="m"}': "0.2x60",
    'model_recent_log_loss{model="m"}': "0.3x60",
    'model_earlier_log_loss{model="m"}': "0.2x60",
    'flagged_sources{model="m"}': "0x60",
    'block_precision_target{model="m"}': "0.95x60",
    'audited_precision{model="m"}': "0.97x60",
    'audited_precision_high{model="m"}': "0.99x60",
    'audited_precision_labels{model="m"}': "100x60",
    'actions_total{model="m",action="allow"}': "0+990x60",
    'actions_total{model="m",action="block"}': "0+10x60",
}
ALLOWS, BLOCKS = (f'actions_total{{model="m",action="{action}"}}' for action in ("allow", "block"))
AUDITED, AUDITED_HIGH, AUDITED_LABELS = (f'audited_precision{end}{{model="m"}}' for end in ("", "_high", "_labels"))

# What differs from HEALTHY, and the one alert that is firing at the end of the hour.
CASES = {
    "healthy": ({}, None),
    "no worker": (dict.fromkeys(HEALTHY, "_"), "NoWorkers"),
    "stalled task": ({'task_stalled{task="learn"}': "0x55 1x5"}, "WorkerStalled"),
    "worker not ready": ({"worker_ready{}": "1x40 0x20"}, "WorkerNotReady"),
    "worker starting": ({"worker_ready{}": "1x55 0x5"}, None),
    "nothing read": (
        {'records_total{kind="labeled"}': "5x60", 'dead_letters_total{kind="labeled"}': "0x60"},
        "Stalled",
    ),
    "growing lag": ({'lag_records{kind="labeled"}': "0+10000x60"}, "FallingBehind"),
    "shrinking lag": ({'lag_records{kind="labeled"}': "900000-10000x60"}, None),
    "slow": ({'prediction_latency_seconds_bucket{le="0.1"}': "0+30x60"}, "SlowPredictions"),
    "stale replica": ({'replica_staleness_seconds{model="m"}': "0x50 60+60x10"}, "StaleReplica"),
    "model not ready": ({'model_ready{model="m"}': "0x60"}, "ModelNotReady"),
    "dead letters": ({'dead_letters_total{kind="labeled"}': "0+600x60"}, "DeadLetters"),
    "worse model": ({'model_log_loss{model="m"}': "0.1x27 2x32"}, "QualityDropped"),
    "bad labels now": ({'model_recent_log_loss{model="m"}': "0.2x58 2x1"}, "RecentQualityDropped"),
    "a short burst of them": ({'model_recent_log_loss{model="m"}': "0.2x50 2 0.2x9"}, "RecentQualityDropped"),
    "bad labels long ago": ({'model_recent_log_loss{model="m"}': "0.2x20 2 0.2x39"}, None),
    "flagged source": ({'flagged_sources{model="m"}': "0x55 1x5"}, "SourceFlagged"),
    "clear miss": ({AUDITED: "0.8x60", AUDITED_HIGH: "0.87x60"}, "PrecisionUnderTarget"),
    "likely miss": ({AUDITED: "0.93x60", AUDITED_HIGH: "0.96x60", AUDITED_LABELS: "300x60"}, "PrecisionUnderTarget"),
    "one wrong block in ten": ({AUDITED: "0.9x60", AUDITED_LABELS: "10x60"}, None),
    "nothing audited": (dict.fromkeys((AUDITED, AUDITED_HIGH, AUDITED_LABELS), "_"), None),
    "jump in blocks": ({BLOCKS: "0+10x50 600+100x9"}, "BlocksJumped"),
    "jump in all traffic": ({BLOCKS: "0+10x50 600+100x9", ALLOWS: "0+990x50 59400+9900x9"}, None),
    "a handful of blocks": ({BLOCKS: "0x50 1+1x9"}, None),
}


def test_the_alerts_are_valid_and_each_has_a_case():
    assert f"{len(NAMES)} rules found" in promtool("check", "rules", ALERTS)
    assert {alert for _, alert in CASES.values() if alert} == set(NAMES)


def test_the_dashboards_queries_are_valid(tmp_path):
    queries = [query.replace("$__rate_interval", "5m") for query in dashboard_queries() if "stream_nb_" in query]
    rules = [{"record": f"q{n}", "expr": query} for n, query in enumerate(queries) if "label_values" not in query]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in promtool("check", "rules", tmp_path / "rules.yml")


@pytest.mark.parametrize(("changes", "alert"), CASES.values(), ids=CASES)
def test_which_alert_fires(tmp_path, changes, alert):
    check_firing(tmp_path, HEALTHY | changes, alert)
