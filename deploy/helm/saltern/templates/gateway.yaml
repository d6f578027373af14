{{- $values := .Values.gateway }}
{{- $gateway := dict "root" . "component" "gateway" "role" "gateway" "values" $values "args" (list "gateway") "secrets" $values.secrets }}
{{- $_ := set $gateway "ports" (dict "http" 8401 "metrics" 9401) }}
{{- $_ := set $gateway "settings" (include "saltern.gatewaySettings" $gateway | fromYaml) }}
{{- $probes := dict "ports" $gateway.ports "probed" "metrics" "alive" "/health" "ready" "/ready" }}
{{- $_ := set $gateway "container" (include "saltern.serving" $probes | fromYaml) }}
{{- /* The pause before it is stopped, the draining, and sending its last usage. */}}
{{- $_ := set $gateway "pod" (dict "terminationGracePeriodSeconds" (add 10 $values.drainSeconds 20)) }}
{{- if not $values.autoscaling.enabled }}
{{- $_ := set $gateway "replicas" $values.replicas }}
{{- end }}
{{ include "saltern.deployment" $gateway }}
---
{{ include "saltern.service" $gateway }}
{{- with $values.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{ include "saltern.metadata" $gateway | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $.Release.Name }}-gateway}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .targetCpuPercent }}}}
{{- end }}
{{- end }}

{{- define "saltern.gatewaySettings" -}}
{{ include "saltern.vaultSettings" . }}
{{- with .values.portalUrl }}
PORTAL_URL: {{ quote . }}
{{- else }}
PORTAL_URL: http://{{ include "saltern.webHost" .root }}:8400
PLAINTEXT_HOSTS: {{ include "saltern.webHost" .root }}
{{- end }}
GATEWAY_LISTEN: "{{ include "saltern.anyAddress" .root }}:8401"
GATEWAY_INTERNAL: "{{ include "saltern.anyAddress" .root }}:9401"
GATEWAY_URL: "http://{{ include "saltern.podAddress" .root }}:8401"
GATEWAY_METRICS_URL: "http://{{ include "saltern.podAddress" .root }}:9401/metrics"
GATEWAY_REPLICA: $(POD_NAME)
GATEWAY_POD: {{ .root.Release.Namespace }}/$(POD_NAME)/$(POD_UID)
GATEWAY_STATE: /tmp/state
GATEWAY_RETIRE_ON_EXIT: true
GATEWAY_LEASE_SECONDS: {{ .values.leaseSeconds }}
GATEWAY_DRAIN_TIMEOUT: {{ .values.drainSeconds }}
{{- end }}
