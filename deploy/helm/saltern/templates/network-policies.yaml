{{- if .Values.networkPolicy.enabled }}
{{- $given := .Values.networkPolicy }}
{{- $peer := dict }}
{{- range list "web" "worker" "slow-worker" "gateway" }}
  {{- $pods := dict "matchLabels" (include "saltern.selector" (dict "root" $ "component" .) | fromYaml) }}
  {{- $_ := set $peer . (dict "podSelector" $pods "namespaceSelector" (include "saltern.namespace" $.Release.Namespace | fromYaml)) }}
{{- end }}
{{- $workers := list $peer.worker (get $peer "slow-worker") }}
{{- $callers := dict
  "web" (dict "http" (concat (list $peer.gateway) $given.ingressFrom $given.prometheusFrom))
  "gateway" (dict "http" (concat $workers $given.ingressFrom $given.tenantsFrom) "metrics" $given.prometheusFrom)
  "worker" dict "slow-worker" dict "beat" dict }}

{{- range $component, $ports := $callers }}
{{- $this := dict "root" $ "component" $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "saltern.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "saltern.selector" $this | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $from := $ports }}
    {{- /* A rule without peers would admit everybody. */}}
    {{- if $from }}
    - {ports: [{port: {{ $port }}}], from: {{ toJson $from }}}
    {{- end }}
    {{- end }}
  egress: {{ include "saltern.egress" $ | nindent 4 }}
{{- end }}

{{- range $number, $vllm := .Values.vllm }}
{{- $pods := dict "matchLabels" .podLabels }}
---
# Every port: vLLM's key leaves /invocations and /metrics open, and its KV events carry salts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "saltern.metadata" (dict "root" $ "name" (printf "%s-vllm-%d" (include "saltern.foreignName" $) $number) "namespace" .namespace) | nindent 2 }}
spec:
  podSelector: {{ toJson $pods }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ concat (list $peer.gateway $peer.web (dict "podSelector" $pods)) $workers $given.prometheusFrom (.alsoFrom | default list) | toJson }}
{{- end }}
{{- end }}

{{- define "saltern.namespace" -}}
matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
{{- end }}

{{- define "saltern.egress" -}}
{{- with .Values.networkPolicy.egress -}}
{{ toYaml . }}
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
- to:
    - podSelector:
        matchLabels: {{ include "saltern.selector" (dict "root" $) | nindent 10 }}
    {{- range $.Values.vllm }}
    - namespaceSelector: {{ include "saltern.namespace" .namespace | fromYaml | toJson }}
      podSelector: {matchLabels: {{ toJson .podLabels }}}
    {{- end }}
{{- else -}}
- {}
{{- end }}
{{- end }}
