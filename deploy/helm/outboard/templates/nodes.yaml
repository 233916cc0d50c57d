{{- $name := include "outboard.name" . -}}
{{- $handover := 5 -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
data:
  outboard.yaml: | {{- include "outboard.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas | int }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "outboard.nodeSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outboard.nodeSelector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "outboard.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "outboard.pod" . | nindent 6 }}
      automountServiceAccountToken: true
      terminationGracePeriodSeconds: {{ add $handover .Values.drainSeconds 15 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outboard.nodeSelector" . | nindent 14 }}
      containers:
        - {{ include "outboard.container" . | indent 10 | trim }}
            - name: OUTBOARD_SECRET_KEY
              valueFrom:
                secretKeyRef: {{ toJson .Values.secrets.secretKey }}
            - name: OUTBOARD_API_KEY
              valueFrom:
                secretKeyRef: {{ toJson .Values.secrets.adminKey }}
            # With a proxy for the database in the pod, the default address would be loopback.
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          args:
            - serve
            - --json
            - --config=/etc/outboard/outboard.yaml
            - --listen=0.0.0.0:7420
            - --node-address=$(POD_IP):7420
            - {{ printf "--public-url=%s" .Values.publicUrl | quote }}
            - --public-url=http://{{ $name }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
            - --capacity={{ .Values.capacity | int }}
            - --drain={{ .Values.drainSeconds | int }}s
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 7420 }
          # A node listens only after it has migrated the database, or waited for another to.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 600
          # Not the database: a restart would not bring that back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 3
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until every proxy has heard that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "{{ $handover }}"]
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outboard.nodeSelector" . | nindent 6 }}
{{- end }}
