# The images that images/build makes. Push them where your nodes can pull, under a tag of the release.
image: sandbox-orchestrator/orchestrator:latest
executorImage: sandbox-orchestrator/executor:latest
imagePullPolicy: IfNotPresent
# Names of secrets in the release's namespace. A sandbox's come from its profile.
imagePullSecrets: []

# More than one needs a database.
replicas: 1

# PostgreSQL, as a URL or as a secret with the key `url`. With neither, SQLite on a claim.
database:
  url: ""
  existingSecret: ""

# The claim for SQLite. It outlasts an uninstall.
storage:
  size: 10Gi
  storageClass: ""

# A secret with the keys `api-key` and `master-key`. Without it the chart makes one, which outlasts an
# uninstall. Name one if you render with `helm template` or Argo CD: they would make new keys each time.
existingSecret: ""

sandboxes:
  # By default RELEASE_NAMESPACE-FULL_NAME. Releases must not share one.
  namespace: ""
  createNamespace: true
  # A profile with the user root needs `baseline`.
  podSecurity: restricted
  # The default image.
  image: ""
  # ADDRESS:PORT that each pod must fail to reach, besides its node. By default the API server's Service.
  canary: ""
  allowUnenforcedNetworkPolicy: false
  # What a profile with a direct network can reach.
  directEgress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
            except: []
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}

# The path that the API is served under, such as /sandboxes. A proxy may strip it or leave it.
rootPath: ""
# Set it where pods have IPv6 addresses first.
ipv6: false
service:
  type: ClusterIP
  port: 8750
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# Any other setting of the service, such as {max_conversations: 5000}.
settings: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
podAnnotations: {}
