global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/etc/saltern/rules.yml]

scrape_configs:
  - job_name: saltern-portal
    metrics_path: /api/v1/monitoring/metrics/
    authorization: &token {type: Bearer, credentials_file: /secrets/prometheus/token}
    static_configs:
      - targets: ["web:8400"]

  - job_name: saltern-gateway
    http_sd_configs:
      - {url: "http://web:8400/api/v1/monitoring/gateways/", refresh_interval: 5s, authorization: *token}

  # For servers with a private authority, add tls_config: {ca_file: /etc/saltern/ca/NAME.pem}
  - job_name: vllm
    http_sd_configs:
      - {url: "http://web:8400/api/v1/monitoring/servers/", refresh_interval: 5s, authorization: *token}
