{{- $needs := include "placement.needs" . | fromJson }}
{{- if and $needs.waker .Values.waker.enabled }}
{{- $name := print (include "placement.name" .) "-waker" }}
{{- $namespace := .Values.kubewarden.namespace | quote -}}
# These live in Kubewarden's namespace, which no policy changes or refuses.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- include "placement.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "placement.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "placement.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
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
          nodeSelector: {kubernetes.io/os: linux}
          # It must be able to run while every node is held, but a held node may lack a network.
          affinity:
            nodeAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{key: taints-and-tolerations/waiting, operator: DoesNotExist}]
          tolerations: {{- concat $needs.wakerTolerations (default list .Values.waker.tolerations) | uniq | toYaml | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: wake
              image: {{ .Values.waker.image | quote }}
              # Removing an annotation that is not there sends an empty patch, and that runs admission.
              command: [kubectl, annotate, nodes, --selector, taints-and-tolerations/waiting, taints-and-tolerations/wake-]
              resources: {{- toYaml .Values.waker.resources | nindent 16 }}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
{{- end }}
