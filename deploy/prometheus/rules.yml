# Saltern's own health. The portal cannot report its own silence, so Prometheus does.
# The job names are those of prometheus.yml. `max` makes one alert of what every portal process reports.
groups:
  - name: saltern
    rules:
      - alert: SalternPortalDown
        expr: absent(up{job="saltern-portal"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Saltern portal can be scraped.
          description: Gateways serve until their config expires, but nothing can be revoked. Check the portal, its database and Prometheus's token.

      - alert: SalternWorkerSilent
        expr: time() - max by (task) (saltern_task_last_run_timestamp_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.task }} task has not run for over five minutes.
          description: Check `saltern beat`, the broker, and `saltern worker` (for the alerts task, the one with --slow).

      - alert: SalternRotationOverdue
        expr: max(saltern_rotations_overdue) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Salts older than their schedule allows: {{ $value }}."
          description: The Rotations page says what holds each one up.

      - alert: SalternRotationStalled
        expr: max(saltern_rotations_stalled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rotations that have stopped moving: {{ $value }}."
          description: Usually Vault is sealed or a replica has not confirmed. The rotation's page names the cause.

      - alert: SalternReplicaStalled
        expr: max(saltern_replicas{state="stalled"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Gateway replicas that have stopped reporting: {{ $value }}."
          description: One may still accept revoked keys. Bring it back, or stop it and retire it on the Gateways page.

      - alert: SalternReplicaBehind
        expr: max by (state) (saltern_replicas{state=~"lagging|degraded"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Gateway replicas that are {{ $labels.state }}: {{ $value }}."
          description: The Gateways page shows what each reports.

      - alert: SalternConfigFrozen
        expr: max(saltern_divergences_open) > 0
        labels: {severity: critical}
        annotations:
          summary: The portal's database was restored or rewritten, so gateways take no new config.
          description: A security owner must reconcile it, starting from the Overview page.

      - alert: SalternConfigExpiring
        # A lease may be under an hour to begin with, so there it is the last half that counts.
        expr: |
          saltern_gateway_config_expiry_timestamp_seconds - time() < 3600
          unless (saltern_gateway_lease_seconds > 0
            and saltern_gateway_config_expiry_timestamp_seconds - time() > saltern_gateway_lease_seconds / 2)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} has under an hour of config, or half of its lease, left.
          description: It refuses every request once that has run out. Restore its connection to the portal.

      - alert: SalternTrafficUnwatched
        expr: max(saltern_task_failing{task="alerts"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The portal cannot read the gateways' series, so it raises no alerts on tenants' traffic.
          description: The Alerts page gives the cause.
