{{- range list "web" "worker" "gateway" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "saltern.metadata" (dict "root" $ "component" .) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{- /* The worker asks whether a silent gateway's pod is gone. */}}
{{ include "saltern.role" (dict "root" . "component" "worker" "holders" (list "worker") "rule" (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get"))) }}

{{- /* The worker follows a Service, and the web process reads it when an operator names it. */}}
{{- $namespaces := list }}
{{- range .Values.vllm }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- $rule := dict "apiGroups" (list "discovery.k8s.io") "resources" (list "endpointslices") "verbs" (list "list") }}
{{- range uniq $namespaces }}
{{ include "saltern.role" (dict "root" $ "name" (printf "%s-discovery" (include "saltern.foreignName" $)) "namespace" . "holders" (list "web" "worker") "rule" $rule) }}
{{- end }}

{{- define "saltern.role" -}}
{{- $metadata := include "saltern.metadata" . -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata | nindent 2 }}
rules: [{{ toJson .rule }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ (fromYaml $metadata).name | quote }}}
subjects:
  {{- range .holders }}
  - {kind: ServiceAccount, name: {{ $.root.Release.Name }}-{{ . }}, namespace: {{ $.root.Release.Namespace | quote }}}
  {{- end }}
{{- end }}
