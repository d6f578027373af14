{{- $migrate := dict "root" . "component" "migrate" "values" .Values.migrate "args" (list "migrate") }}
{{- $_ := set $migrate "secrets" (pick .Values.portal.secrets "SECRET_KEY" "DATABASE_URL" "BROKER_URL") }}
{{- $_ := set $migrate "settings" (include "saltern.portalSettings" $migrate | fromYaml) }}
{{- $_ := set $migrate "pod" (dict "restartPolicy" "Never") }}
apiVersion: batch/v1
kind: Job
metadata: {{ include "saltern.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template: {{ include "saltern.pod" $migrate | nindent 4 }}
{{- if .Values.networkPolicy.enabled }}
---
# The job runs before the chart's other policies exist, perhaps in a namespace that denies everything.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "saltern.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  podSelector:
    matchLabels: {{ include "saltern.selector" $migrate | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{ include "saltern.egress" . | nindent 4 }}
{{- end }}
