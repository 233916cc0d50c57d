{{- if .Values.gc.schedule -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "outboard.name" . }}-gc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outboard.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.gc.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        metadata:
          labels: {{- include "outboard.labels" . | nindent 12 }}
            app.kubernetes.io/component: gc
        spec:
          {{- include "outboard.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{ include "outboard.container" . | indent 14 | trim }}
              args: [gc, --json]
{{- end }}
