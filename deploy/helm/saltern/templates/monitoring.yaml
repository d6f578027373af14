{{- with .Values.monitoring }}
{{- if .enabled }}
{{- $interval := printf "%vs" .scrapeSeconds }}
{{- $web := dict "root" $ "component" "web" "labels" .labels }}
{{- $gateway := dict "root" $ "component" "gateway" "labels" .labels }}
# The job names are those that the alert rules, the dashboard and the portal's queries use.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ include "saltern.metadata" $web | nindent 2 }}
spec:
  selector:
    matchLabels: {{ include "saltern.selector" $web | nindent 6 }}
  endpoints:
    - port: http
      path: /api/v1/monitoring/metrics/
      interval: {{ $interval }}
      authorization: {type: Bearer, credentials: {{ toJson .tokenSecret }}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: saltern-portal}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ include "saltern.metadata" $gateway | nindent 2 }}
spec:
  selector:
    matchLabels: {{ include "saltern.selector" $gateway | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ $interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: saltern-gateway}
        - {action: replace, targetLabel: saltern_replica, sourceLabels: [__meta_kubernetes_pod_name]}
---
# The portal lists the vLLM endpoints, each with its server's name. The token goes to the portal alone.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {{ include "saltern.metadata" (dict "root" $ "component" "vllm" "labels" .labels) | nindent 2 }}
spec:
  scrapeInterval: {{ $interval }}
  httpSDConfigs:
    - url: http://{{ include "saltern.webHost" $ }}:8400/api/v1/monitoring/servers/
      refreshInterval: {{ $interval }}
      authorization: {type: Bearer, credentials: {{ toJson .tokenSecret }}}
  relabelings:
    - {action: replace, targetLabel: job, replacement: vllm}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "saltern.metadata" (dict "root" $ "component" "rules" "labels" .labels) | nindent 2 }}
spec: {{ $.Files.Get "files/rules.yml" | required "files/rules.yml is a link. Copy the chart with its target." | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "saltern.metadata" (dict "root" . "component" "dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  saltern.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
