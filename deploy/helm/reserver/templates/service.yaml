apiVersion: v1
kind: Service
metadata:
  name: {{ include "reserver.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "reserver.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  # Headless: scrape every replica, since only the leader reports on workloads.
  clusterIP: None
  selector:
    {{- include "reserver.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.listen.port }}
      targetPort: http
