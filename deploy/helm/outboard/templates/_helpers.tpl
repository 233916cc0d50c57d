{{/* Short enough for a CronJob's name, with its suffix. */}}
{{- define "outboard.name" -}}
{{- ternary .Release.Name (printf "%s-outboard" .Release.Name) (contains "outboard" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "outboard.sandboxNamespace" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" (include "outboard.name" .)) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandboxes.namespace must differ from the release's: whoever makes pods in a namespace can read its Secrets" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}

{{- define "outboard.labels" -}}
app.kubernetes.io/name: outboard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "outboard.nodeSelector" -}}
app.kubernetes.io/name: outboard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: node
{{- end -}}

{{- define "outboard.config" -}}
{{- $place := dict "namespace" (include "outboard.sandboxNamespace" .) "installation" (include "outboard.name" .) -}}
{{- $ours := dict "sandbox" (dict "type" "kubernetes" "kubernetes" $place) -}}
{{- mergeOverwrite (deepCopy .Values.config) $ours | toYaml -}}
{{- end -}}

{{/* What a node's pod and gc's have in common. It meets the restricted Pod Security Standard. */}}
{{- define "outboard.pod" -}}
serviceAccountName: {{ include "outboard.name" . }}
# They would be named OUTBOARD_….
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 7420
  runAsGroup: 7420
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "outboard.name" . }}
  - name: state
    emptyDir:
      sizeLimit: {{ .Values.scratchSize | quote }}
  - name: tmp
    emptyDir: {}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* It ends with the list of variables, to which a caller can add. */}}
{{- define "outboard.container" -}}
name: outboard
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources: {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - { name: config, mountPath: /etc/outboard, readOnly: true }
  - { name: state, mountPath: /var/lib/outboard }
  - { name: tmp, mountPath: /tmp }
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
env:
  - name: OUTBOARD_DATABASE_URL
    valueFrom:
      secretKeyRef: {{ toJson .Values.secrets.databaseUrl }}
  {{- with .Values.blobs.url }}
  - name: OUTBOARD_BLOBS_URL
    value: {{ . | quote }}
  - name: OUTBOARD_BLOBS_CACHE_MB
    value: {{ $.Values.blobs.cacheMB | int | quote }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
