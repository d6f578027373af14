{{- $values := .Values.worker }}
{{- range $component, $replicas := dict "worker" $values.replicas "slow-worker" $values.slowReplicas }}
{{- $worker := dict "root" $ "component" $component "role" "worker" "values" $values "replicas" $replicas }}
{{- $_ := set $worker "args" (list "worker" (ternary "" "--slow" (eq $component "worker")) "--ready-file" "/tmp/ready" | compact) }}
{{- $_ := set $worker "secrets" (merge dict $values.secrets $.Values.portal.secrets) }}
{{- $_ := set $worker "settings" (include "saltern.portalSettings" $worker | fromYaml) }}
{{- $_ := set $worker "container" (include "saltern.background" . | fromYaml) }}
---
{{ include "saltern.deployment" $worker }}
{{- end }}
