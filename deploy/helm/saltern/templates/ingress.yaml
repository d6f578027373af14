{{- if .Values.ingress.enabled }}
{{- $fronts := dict "web" (list .Values.portalUrl .Values.ingress.portal) "gateway" (list .Values.gatewayUrl .Values.ingress.gateway) }}
{{- range $component, $front := $fronts }}
{{- $host := (urlParse (first $front)).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{ include "saltern.metadata" (dict "root" $ "component" $component) | nindent 2 }}
  annotations: {{ toJson (last $front).annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote (last $front).tlsSecret }}}]
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- if and (eq $component "web") (not $.Values.gateway.portalUrl) }}
          {{- /* The gateways call these from inside. An Ingress cannot refuse a path, but a gateway answers 404 to it. */}}
          - {path: /api/v1/gateway, pathType: Prefix, backend: {service: {name: {{ $.Release.Name }}-gateway, port: {name: http}}}}
          {{- end }}
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $.Release.Name }}-{{ $component }}, port: {name: http}}}}
{{- end }}
{{- end }}
