{{- include "placement.refuseInvalidSettings" . }}
{{- include "placement.refuseToStrandNodes" . }}
{{- if (.Values.controller).image }}
{{- $needs := include "placement.needs" . | fromJson }}
{{- $name := print (include "placement.name" .) "-check" -}}
# This hook checks the settings with the module's own code, which finds the few mistakes that the chart cannot.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  values.json: {{ include "placement.settingsFile" . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A failed Job is kept, so that you can read the error in its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      automountServiceAccountToken: false
      restartPolicy: Never
      {{- include "placement.helperPod" (list $needs .Values.controller.tolerations) | nindent 6 }}
      containers:
        - name: check
          image: {{ .Values.controller.image | quote }}
          args: [check, /settings/values.json]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{name: settings, mountPath: /settings, readOnly: true}]
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- include "placement.confined" . | nindent 10 }}
      volumes: [{name: settings, configMap: {name: {{ $name }} }}]
{{- end }}
