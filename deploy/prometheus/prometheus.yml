# Replace portal.example.org, and put an API token of an automation account with the auditor role in the token file.
global:
  scrape_interval: 15s  # Give the portal the same number in SALTERN_PROMETHEUS_SCRAPE_SECONDS.
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: saltern-portal
    scheme: https
    metrics_path: /api/v1/monitoring/metrics/
    authorization: {type: Bearer, credentials_file: saltern-token}
    static_configs:
      - targets: [portal.example.org]

  # The token goes to the portal alone. Gateways and servers are scraped without it.
  - job_name: saltern-gateway
    http_sd_configs:
      - url: https://portal.example.org/api/v1/monitoring/gateways/
        authorization: {type: Bearer, credentials_file: saltern-token}

  - job_name: vllm
    http_sd_configs:
      - url: https://portal.example.org/api/v1/monitoring/servers/
        authorization: {type: Bearer, credentials_file: saltern-token}
