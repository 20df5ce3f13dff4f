# Alerts on the workers' /metrics. The thresholds are starting points; `job` and `namespace` keep deployments apart.
groups:
  - name: stream-nb
    rules:
      - alert: StreamNBNoWorkers
        expr: absent(stream_nb_model_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is reporting.
          description: Documents wait in Kafka. Check the workers' logs, and that metrics_port is set and scraped.

      - alert: StreamNBWorkerStalled
        expr: stream_nb_task_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The task `{{ $labels.task }}` of {{ $labels.instance }} makes no progress."
          description: The worker's /readyz, its log and `stream-nb doctor` give the cause.

      - alert: StreamNBWorkerNotReady
        expr: stream_nb_worker_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready."
          description: Its /readyz and its log say what it is waiting for.

      - alert: StreamNBStalled
        expr: |
          max by (job, namespace, kind) (stream_nb_lag_records) > 0
          unless sum by (job, namespace, kind) (rate(stream_nb_records_total[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.kind }} records are waiting, and none is being processed."
          description: Run `stream-nb doctor`. Learning stops while Redis is away or full.

      - alert: StreamNBFallingBehind
        expr: |
          max by (job, namespace, kind) (stream_nb_lag_records) > 100000
          and max by (job, namespace, kind) (deriv(stream_nb_lag_records[10m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} lag is {{ $value | humanize }} records, and growing."
          description: Add workers, up to the number of partitions.

      - alert: StreamNBSlowPredictions
        expr: |
          histogram_quantile(0.99, sum by (job, namespace, le) (rate(stream_nb_prediction_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slowest 1% of predictions take over {{ $value | humanizeDuration }}."
          description: Check the lag and the workers' CPU.

      - alert: StreamNBStaleReplica
        expr: stream_nb_replica_staleness_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} scores with a copy of {{ $labels.model }} that is out of date."
          description: New labels are not reaching its predictions. Check its connection to Redis.

      - alert: StreamNBModelNotReady
        expr: min by (job, namespace, model) (stream_nb_model_ready) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The model {{ $labels.model }} is not ready."
          description: Run `stream-nb status` to see what it has learned and what it is waiting for.

      - alert: StreamNBDeadLetters
        expr: |
          sum by (job, namespace) (rate(stream_nb_dead_letters_total[10m]))
          / sum by (job, namespace) (rate(stream_nb_records_total[10m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are being dead-lettered."
          description: A producer may have changed its format. Each dead letter carries its reason.

      - alert: StreamNBQualityDropped
        expr: |
          avg by (job, namespace, model) (stream_nb_model_log_loss)
          > 1.5 * avg by (job, namespace, model) (avg_over_time(stream_nb_model_log_loss[1d]))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The log loss of {{ $labels.model }} is over 1.5 times its average for the day."
          description: Look for drift, or for a source of bad labels, which `stream-nb rollback` takes back.

      # The subquery keeps the alert up for a while after good labels have pushed a burst of bad ones out of the window.
      - alert: StreamNBRecentQualityDropped
        expr: |
          max_over_time(
            max by (job, namespace, model) (stream_nb_model_recent_log_loss - 2 * stream_nb_model_earlier_log_loss)[15m:10s]
          ) > 0.2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} predicted its latest labels far worse than those before them."
          description: Traffic has changed, a class is new, or labels are wrong. Run `stream-nb sources` and `stream-nb suspects`.

      - alert: StreamNBSourceFlagged
        expr: max by (job, namespace, model) (stream_nb_flagged_sources) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A source of labels for {{ $labels.model }} stands out from the others."
          description: "`stream-nb sources` names it, and prints the rollback to preview."

      # With few audited blocks, only the whole interval lying under the target counts as a miss.
      - alert: StreamNBPrecisionUnderTarget
        expr: |
          min by (job, namespace, model) (
            stream_nb_audited_precision < stream_nb_block_precision_target
            and (stream_nb_audited_precision_high < stream_nb_block_precision_target or stream_nb_audited_precision_labels >= 200)
          )
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the audited blocks of {{ $labels.model }} were harmful."
          description: That is under `block_precision`. `stream-nb status` says whether the threshold has risen in answer.

      # Shares of the actions, so that a busy hour is no jump.
      - alert: StreamNBBlocksJumped
        expr: |
          sum by (job, namespace, model) (increase(stream_nb_actions_total{action="block"}[10m]))
            / sum by (job, namespace, model) (increase(stream_nb_actions_total[10m]))
          > 3 * sum by (job, namespace, model) (increase(stream_nb_actions_total{action="block"}[1d] offset 30m))
            / sum by (job, namespace, model) (increase(stream_nb_actions_total[1d] offset 30m))
          and sum by (job, namespace, model) (increase(stream_nb_actions_total{action="block"}[10m])) >= 50
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} blocks {{ $value | humanizePercentage }} of documents, over three times its share for the day."
          description: This is a wave, or the model has learned something wrong. Read some blocks with `stream-nb tail`.
