# docs/operations.md shows an installation. Required: image.repository, publicUrl and
# config.sandbox.image.

image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The address under which clients know the server, such as https://agents.example.com.
publicUrl: ""

replicas: 2
# Sessions at work on each node.
capacity: 32
# How long steps under way may take to end when a node stops. Another node does the rest.
drainSeconds: 25
# More flags of `outboard serve`, such as those for sign-in.
extraArgs: []

# Keys in Secrets that you make, in the release's namespace. The chart stores no secret.
secrets:
  # postgres://…
  databaseUrl: { name: outboard, key: OUTBOARD_DATABASE_URL }
  # 32 bytes in base64. It can never be changed, so keep a copy.
  secretKey: { name: outboard, key: OUTBOARD_SECRET_KEY }
  # The first admin's key.
  adminKey: { name: outboard, key: OUTBOARD_API_KEY }
# More variables, in a container's form: the model's key, and AWS_* for the bucket.
env: []
envFrom: []

blobs:
  # s3://bucket/prefix. Without one, all is kept in PostgreSQL.
  url: ""
  cacheMB: 1024

# The server's outboard.yaml. The chart sets sandbox.type, and the namespace and installation in
# sandbox.kubernetes.
config:
  sandbox:
    image: ""
    memory: 2g
    cpus: 1

sandboxes:
  # By default NAME-sandboxes. Keep nothing else there: the nodes can run and enter any pod in it.
  namespace: ""
  # If you make it yourself, give it the label pod-security.kubernetes.io/enforce=restricted.
  createNamespace: true
  # A ResourceQuota's limits.
  quota:
    pods: 500

# Runs `outboard gc`. An empty schedule turns it off.
gc:
  schedule: "17 3 * * *"

ingress:
  # For the host of publicUrl. The controller must not buffer answers, and must take bodies of 32 MiB.
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

service:
  type: ClusterIP
  port: 7420
  annotations: {}

serviceAccount:
  # For a cloud's role on the bucket.
  annotations: {}

resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 4Gi }
# The most that a node's working copies and caches may take on its machine's disk.
scratchSize: 20Gi
# For authorities' certificates, say.
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
