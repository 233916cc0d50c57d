{{- $name := include "outboard.name" . -}}
{{- $sandboxes := include "outboard.sandboxNamespace" . -}}
{{- if .Values.sandboxes.createNamespace -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $sandboxes | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
{{ end -}}
# A sandbox's only way out is its stream to a node, through the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-deny-all
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      outboard/role: sandbox
  policyTypes: [Ingress, Egress]
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "outboard.labels" $ | nindent 4 }}
spec:
  hard: {{- toYaml . | nindent 4 }}
{{- end }}
