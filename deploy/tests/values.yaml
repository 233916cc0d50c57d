# Over the sample in docs/operations.md.
image: { repository: localhost/outboard, pullPolicy: Never }
drainSeconds: 1
resources: { requests: { cpu: 100m } }
extraVolumes: [{ name: model, configMap: { name: model } }]
extraVolumeMounts: [{ name: model, mountPath: /model }]
config:
  model: scripted//model/turns.yaml
  sandbox:
    image: localhost/busybox:test
    cpus: null
    kubernetes: { helper_image: localhost/busybox:test, pool: 0 }
