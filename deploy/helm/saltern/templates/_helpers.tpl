{{/* Most of these take `root`, the chart's context, and `component`. */}}

{{- define "saltern.selector" -}}
app.kubernetes.io/name: saltern
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* `name` and `namespace` replace the usual ones, and `labels` are added. */}}
{{- define "saltern.metadata" -}}
name: {{ .name | default (printf "%s-%s" .root.Release.Name .component) | quote }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels:
  {{- include "saltern.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* For an object in another namespace, where a release of the same name may have one too. */}}
{{- define "saltern.foreignName" -}}
{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{- define "saltern.webHost" -}}
{{ .Release.Name }}-web.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "saltern.anyAddress" -}}
{{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- end }}

{{- define "saltern.podAddress" -}}
{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}
{{- end }}

{{- define "saltern.vaultSettings" -}}
VAULT_URL: {{ .root.Values.vault.url | quote }}
VAULT_KUBERNETES_MOUNT: {{ .root.Values.vault.authMount | quote }}
VAULT_KUBERNETES_ROLE: saltern-{{ .role }}
VAULT_JWT_FILE: /var/run/saltern/identity/vault-token
{{- end }}

{{- define "saltern.portalSettings" -}}
PORTAL_URL: {{ .root.Values.portalUrl | quote }}
GATEWAY_URLS: {{ .root.Values.gatewayUrl | quote }}
{{- if .role }}
{{ include "saltern.vaultSettings" . }}
PROMETHEUS_URL: {{ .root.Values.prometheusUrl | quote }}
PROMETHEUS_SCRAPE_SECONDS: {{ .root.Values.monitoring.scrapeSeconds }}
KUBERNETES_URL: {{ .root.Values.kubernetesUrl | quote }}
KUBERNETES_CA: /var/run/saltern/identity/ca.crt
KUBERNETES_TOKEN_FILE: /var/run/saltern/identity/kubernetes-token
{{- end }}
{{- end }}

{{/* The chart's `settings`, and over them the user's. Lists of hosts are joined instead. */}}
{{- define "saltern.env" -}}
{{- range $name, $path := dict "POD_IP" "status.podIP" "POD_NAME" "metadata.name" "POD_UID" "metadata.uid" }}
- {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ $path }}}}}
{{- end }}
{{- $settings := deepCopy .settings }}
{{- range $given := list .root.Values.settings .values.settings }}
  {{- range $name, $value := $given }}
    {{- $text := ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" }}
    {{- if and (hasSuffix "_HOSTS" $name) (get $settings $name) }}
      {{- $text = printf "%s,%s" (get $settings $name) $text }}
    {{- end }}
    {{- $_ := set $settings $name $text }}
  {{- end }}
{{- end }}
{{- range $name, $_ := .secrets }}
  {{- $_ := set $settings (printf "%s_FILE" $name) (printf "/var/run/saltern/secrets/%s" $name) }}
{{- end }}
{{- range $name, $value := $settings }}
- {name: SALTERN_{{ $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
{{- end }}
{{- end }}

{{/*
A pod template. It also takes the process's `values`, `args`, `settings` and `secrets`; `role`, which names its service
account and its role in Vault; and `container` and `pod`, with more fields for those.
*/}}
{{- define "saltern.pod" -}}
{{- $chart := .root.Values -}}
metadata:
  labels:
    {{- include "saltern.selector" . | nindent 4 }}
    {{- with .values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ .values.podAnnotations | default dict | toJson }}
spec:
  {{- if .role }}
  serviceAccountName: {{ .root.Release.Name }}-{{ .role }}
  {{- end }}
  automountServiceAccountToken: false
  # A Service called saltern-gateway would otherwise set variables that look like settings.
  enableServiceLinks: false
  securityContext: {{ merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($chart.podSecurityContext | default dict) | toJson }}
  imagePullSecrets: {{ toJson $chart.image.pullSecrets }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{ include "saltern.selector" . | nindent 10 }}
  {{- with merge (pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName") (.pod | default dict) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: "{{ $chart.image.repository }}:{{ $chart.image.tag | default .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $chart.image.pullPolicy }}
      args: {{ toJson .args }}
      env: {{ include "saltern.env" . | trim | nindent 8 }}
      resources: {{ toJson .values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- with .container }}{{ toYaml . | nindent 6 }}{{ end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: secrets, mountPath: /var/run/saltern/secrets, readOnly: true}
        {{- if .role }}
        - {name: identity, mountPath: /var/run/saltern/identity, readOnly: true}
        {{- end }}
        {{- if $chart.trustedCertificates }}
        - {name: certificates, mountPath: /etc/saltern/ca, readOnly: true}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - name: secrets
      projected:
        sources:
          {{- range $setting, $secret := .secrets }}
          - secret: {name: {{ $secret.name | quote }}, items: [{key: {{ $secret.key | quote }}, path: {{ $setting }}}]}
          {{- end }}
    {{- if .role }}
    - name: identity
      projected:
        sources:
          # Each token has one audience, so Vault's is of no use at Kubernetes, nor the other way round.
          - serviceAccountToken: {path: vault-token, audience: vault, expirationSeconds: 600}
          {{- if ne .role "gateway" }}
          - serviceAccountToken: {path: kubernetes-token, expirationSeconds: 600}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          {{- end }}
    {{- end }}
    {{- with $chart.trustedCertificates }}
    - {name: certificates, configMap: {name: {{ quote . }}}}
    {{- end }}
{{- end }}

{{/* Takes what a pod does, and `replicas`. Without those an autoscaler decides. */}}
{{- define "saltern.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "saltern.metadata" . | nindent 2 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  selector:
    matchLabels: {{ include "saltern.selector" . | nindent 6 }}
  template: {{ include "saltern.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "saltern.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "saltern.selector" . | nindent 6 }}
{{- end }}

{{/* Takes `ports`, the numbers by name. */}}
{{- define "saltern.service" -}}
apiVersion: v1
kind: Service
metadata: {{ include "saltern.metadata" . | nindent 2 }}
spec:
  selector: {{ include "saltern.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := .ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- end }}

{{/* For a container that serves HTTP. Takes `ports`, the name of the `probed` one, and the paths `alive` and `ready`. */}}
{{- define "saltern.serving" -}}
ports:
  {{- range $name, $port := .ports }}
  - {name: {{ $name }}, containerPort: {{ $port }}}
  {{- end }}
startupProbe: {httpGet: {path: {{ .alive }}, port: {{ .probed }}}, periodSeconds: 2, failureThreshold: 90}
livenessProbe: {httpGet: {path: {{ .alive }}, port: {{ .probed }}}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: {{ .ready }}, port: {{ .probed }}}, periodSeconds: 5, timeoutSeconds: 5}
# A pod is sent new connections for a moment after it is told to stop.
lifecycle: {preStop: {sleep: {seconds: 10}}}
{{- end }}

{{/* For a container that touches /tmp/ready while it has the broker. */}}
{{- define "saltern.background" -}}
readinessProbe: {exec: {command: [saltern, probe, /tmp/ready]}, periodSeconds: 20, timeoutSeconds: 10}
livenessProbe: {exec: {command: [saltern, probe, /tmp/ready]}, periodSeconds: 60, timeoutSeconds: 10, failureThreshold: 5}
{{- end }}
