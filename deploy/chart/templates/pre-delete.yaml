{{- $needs := include "placement.needs" . | fromJson }}
{{- $heldBy := include "placement.heldBy" . }}
{{- $selectors := list $heldBy }}
{{- $isMarked := false }}
{{- range (include "placement.cluster" . | fromJson).held }}{{ $isMarked = or $isMarked .isOurs }}{{ end }}
{{- /* A selector cannot tell whose older marks a node has, so such nodes are found now and selected by their host names. */}}
{{- with include "placement.heldWithOlderMarks" (list . $needs.gates) | fromJsonArray }}
{{- $hosts := list }}
{{- range . }}{{ $hosts = append $hosts .host }}{{ end }}
{{- $named := ternary "" (printf ",kubernetes.io/hostname in (%s)" (join "," $hosts)) (has "" $hosts) }}
{{- $selectors = append $selectors (printf "taints-and-tolerations/waiting,!%s%s" $heldBy $named) }}
{{- end }}
{{- if or $needs.gates $isMarked }}
{{- /* The name says what to do, because an older Helm shows nothing else of a Job that fails. */}}
{{- $name := print (include "placement.name" .) "-release-nodes-first" }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "get" "list")) }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{ include "placement.account" (list . $name $rules $hook) }}
---
# This hook stops `helm uninstall` while the installation holds nodes, because nothing would release them afterwards.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # A Pod that cannot start fails the Job before Helm's own timeout.
  activeDeadlineSeconds: 240
  # A failed Job is kept for an hour, so that you can read its log.
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "placement.helperPod" (list $needs .Values.waker.tolerations) | nindent 6 }}
      # The image has no shell, so one kubectl names the nodes and another one fails.
      containers:
        {{- range $index, $selector := $selectors }}
        - name: report-{{ $index }}
          image: {{ $.Values.waker.image | quote }}
          command:
            - kubectl
            - get
            - nodes
            - --selector={{ $selector }}
            - |-
              --output=go-template={{ "{{ with .items }}" }}Nothing was uninstalled, because these nodes would stay held for ever:
              {{ `{{ range . }}  {{ .metadata.name }}{{ with .metadata.annotations }} waits for {{ index . "taints-and-tolerations/waiting-for" }}{{ end }}` }}
              {{ "{{ end }}" }}Do one of these, and uninstall again:
                - Run: kubectl placement release -l '{{ $selector }}'
                - Upgrade the release without its gates. Each node is then released within five minutes.
              To uninstall and leave the nodes held, pass --no-hooks.
              {{ "{{ end }}" }}
          resources: {{- toYaml $.Values.waker.resources | nindent 12 }}
          {{- include "placement.confined" $ | nindent 10 }}
        - name: verdict-{{ $index }}
          image: {{ $.Values.waker.image | quote }}
          # This waits for nothing. It fails if the selector finds a node.
          command: [kubectl, wait, nodes, {{ print "--selector=" $selector | quote }}, --for=delete, --timeout=0s]
          resources: {{- toYaml $.Values.waker.resources | nindent 12 }}
          {{- include "placement.confined" $ | nindent 10 }}
        {{- end }}
{{- end }}
