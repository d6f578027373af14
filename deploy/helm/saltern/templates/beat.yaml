{{- $beat := dict "root" . "component" "beat" "values" .Values.beat "replicas" 1 }}
{{- $_ := set $beat "args" (list "beat" "--ready-file" "/tmp/ready") }}
{{- $_ := set $beat "secrets" (pick .Values.portal.secrets "BROKER_URL") }}
{{- $_ := set $beat "settings" (include "saltern.portalSettings" $beat | fromYaml) }}
{{- /* It must have these two to load its settings, and uses neither. */}}
{{- $_ := set $beat.settings "SECRET_KEY" "unused-because-the-scheduler-signs-nothing-and-only-sends-messages" }}
{{- $_ := set $beat.settings "DATABASE_URL" "postgresql://unused@localhost/unused" }}
{{- $_ := set $beat "container" (include "saltern.background" . | fromYaml) }}
{{ include "saltern.deployment" $beat }}
