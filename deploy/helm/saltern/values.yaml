# docs/kubernetes.md has the steps. No value is secret: `secrets` name keys of Secrets that you make.

image:
  repository: ""  # Required. Build it from the Dockerfile.
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

portalUrl: ""  # Required. What people open, such as https://saltern.example.org
gatewayUrl: ""  # Required. What tenants call. The workers check isolation through it, so they must reach it too.
prometheusUrl: ""
kubernetesUrl: https://kubernetes.default.svc
vault:
  url: ""  # Required.
  authMount: kubernetes

# The vLLM pods in this cluster. Saltern may list the EndpointSlices of their namespaces, and a NetworkPolicy lets
# only Saltern, Prometheus, those pods themselves and `alsoFrom` reach them. Any other policy that selects them adds to that.
vllm: []
# - namespace: models
#   podLabels: {app: vllm}
#   alsoFrom: []

# Any of docs/settings.md without its SALTERN_, for every process. Those below take `settings` of their own too.
settings: {}
# A ConfigMap of PEM files, mounted at /etc/saltern/ca for settings such as VAULT_CA.
trustedCertificates: ""
# Whether a pod's first address is IPv6.
ipv6: false
podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}

# For the web process, the workers and the migration. The scheduler gets the broker alone.
portal:
  secrets:
    SECRET_KEY: {name: saltern-portal, key: secret-key}
    DATABASE_URL: {name: saltern-portal, key: database-url}
    BROKER_URL: {name: saltern-portal, key: broker-url}

# Each process also takes podAnnotations, podLabels, nodeSelector, tolerations, affinity and priorityClassName.
web:
  replicas: 2
  secrets: {}  # Such as OIDC_CLIENT_SECRET: {name: saltern-sign-in, key: client-secret}
  resources: {requests: {cpu: 250m, memory: 384Mi}, limits: {memory: 1Gi}}

worker:
  replicas: 2
  slowReplicas: 1
  secrets:
    LIMITS_URL: {name: saltern-portal, key: limits-url}
  resources: {requests: {cpu: 250m, memory: 384Mi}, limits: {memory: 2Gi}}

beat:
  resources: {requests: {cpu: 20m, memory: 192Mi}, limits: {memory: 512Mi}}

migrate:
  resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}

gateway:
  replicas: 2  # Without autoscaling.
  autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 10, targetCpuPercent: 60}
  # A replica is retired once Kubernetes says that its pod is gone. With a lease it is also retired that many seconds
  # after its last report, as on a lost node. The price: inference stops when the portal is down for that long.
  leaseSeconds: 0
  # How long a stopping pod lets open requests finish.
  drainSeconds: 120
  # By default gateways call the web pods' Service, in plain HTTP. Give an https:// address to avoid that.
  portalUrl: ""
  secrets:
    GATEWAY_TOKEN: {name: saltern-gateway, key: token}
    LIMITS_URL: {name: saltern-gateway, key: limits-url}
  resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 2Gi}}

# For the hosts of portalUrl and gatewayUrl. Turn the controller's buffering off for the gateways, and its timeout and
# body limit up. Give its addresses in gateway.settings.GATEWAY_TRUSTED_PROXIES, or it is logged as every caller.
ingress:
  enabled: false
  className: ""
  portal: {tlsSecret: saltern-portal-tls, annotations: {}}
  gateway: {tlsSecret: saltern-gateway-tls, annotations: {}}

# Each list holds NetworkPolicy peers. An empty list admits nobody.
networkPolicy:
  enabled: true
  # The pod that ends TLS: an ingress controller, or a mesh's gateway.
  ingressFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress-nginx}}
  # Workloads that may call the gateways' Service directly.
  tenantsFrom: []
  prometheusFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}
  # Egress rules for the stores, Kubernetes, gatewayUrl, sign-in and mail. With any, all else is refused but DNS,
  # Saltern's own pods and `vllm`.
  egress: []

# These need the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}  # Those by which your Prometheus selects its objects.
  # An API token of an automation account with the auditor role.
  tokenSecret: {name: saltern-prometheus, key: token}
  scrapeSeconds: 15

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
