{{- $needs := include "placement.needs" . | fromJson }}
{{- if and $needs.waker .Values.waker.enabled (not (.Values.controller).image) }}
{{- $name := print (include "placement.name" .) "-waker" }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "list" "patch")) -}}
{{ include "placement.account" (list . $name $rules) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  labels: {{- include "placement.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.waker.schedule | quote }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      activeDeadlineSeconds: 300
      # The next run is the retry.
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          {{- include "placement.helperPod" (list $needs .Values.waker.tolerations) | nindent 10 }}
          containers:
            - name: wake
              image: {{ .Values.waker.image | quote }}
              # Removing an annotation that does not exist sends an empty patch, which runs admission.
              command: [kubectl, annotate, nodes, --selector, taints-and-tolerations/waiting, taints-and-tolerations/wake-]
              resources: {{- toYaml .Values.waker.resources | nindent 16 }}
              {{- include "placement.confined" . | nindent 14 }}
{{- end }}
