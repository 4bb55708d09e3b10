{{- $labels := include "reserver.labels" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "reserver.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "reserver.withLabels" (list $labels .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "reserver.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The metrics' own `namespace` names the workload. Without this it would become `exported_namespace`.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "reserver.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "reserver.withLabels" (list $labels .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "reserver.name" . }}-dashboard
  namespace: {{ default .Release.Namespace .Values.dashboard.namespace | quote }}
  labels:
    {{- include "reserver.withLabels" (list $labels .Values.dashboard.labels) | nindent 4 }}
data:
  reserver.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
