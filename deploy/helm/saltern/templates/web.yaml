{{- $web := dict "root" . "component" "web" "role" "web" "values" .Values.web "replicas" .Values.web.replicas }}
{{- $_ := set $web "ports" (dict "http" 8400) }}
{{- $_ := set $web "args" (list "web" "--listen" (printf "%s:8400" (include "saltern.anyAddress" .))) }}
{{- $_ := set $web "secrets" (merge dict .Values.web.secrets .Values.portal.secrets) }}
{{- $_ := set $web "settings" (include "saltern.portalSettings" $web | fromYaml) }}
{{- /* Gateways call it by its Service, and Prometheus by its address. */}}
{{- $_ := set $web.settings "ALLOWED_HOSTS" (printf "%s,%s" (include "saltern.webHost" .) (include "saltern.podAddress" .)) }}
{{- $probes := dict "ports" $web.ports "probed" "http" "alive" "/healthz" "ready" "/readyz" }}
{{- $_ := set $web "container" (include "saltern.serving" $probes | fromYaml) }}
{{ include "saltern.deployment" $web }}
---
{{ include "saltern.service" $web }}
