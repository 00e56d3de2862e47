{{- $needs := include "placement.needs" . | fromJson }}
{{- $unchanged := list "Deployment" "StatefulSet" "ReplicaSet" "ReplicationController" "Job" "CronJob" "PodTemplate" }}
{{- range .Values.kinds }}{{ $unchanged = without $unchanged . }}{{ end }}
{{- /* No controller creates Pods from a PodTemplate. */}}
{{- $checked := without $unchanged "PodTemplate" }}
{{- if and $needs.judges $checked }}
{{- $skipsSystem := and (eq $needs.failurePolicy "Fail") (not $needs.changesPods) }}
{{- $excluded := concat (default list .Values.excludeNamespaces) (ternary (list "kube-system") list $skipsSystem) | uniq }}
{{- $settings := dict "pods" (set (omit .Values.pods) "checkOnly" $unchanged) }}
{{- if $needs.passes }}{{ $_ := set $settings "nodes" .Values.nodes }}{{ end }}
{{ include "placement.policy" (list $ "workloads") }}
  # A workload that gets through during an outage avoids no guard, because its Pods are judged too.
  failurePolicy: Ignore
  {{- include "placement.namespaces" (concat (list "NotIn" $excluded) $needs.judgedReach) | nindent 2 }}
  rules: {{- include "placement.builtInRules" $checked | trim | nindent 4 }}
  matchConditions:
    - name: may-be-changed-or-refused
      expression: >-
        (request.operation == 'CREATE' || (request.kind.kind == 'CronJob'
        ? object.spec.jobTemplate.spec.template.spec.?tolerations != oldObject.spec.jobTemplate.spec.template.spec.?tolerations
        : object.spec.template.spec.?tolerations != oldObject.spec.template.spec.?tolerations))
        && !(request.kind.kind in ['ReplicaSet', 'ReplicationController', 'Job']
        && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)))
        && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') != '{{ .Chart.Name }}'
  {{- if $needs.readsNamespaces }}
  contextAwareResources:
    - {apiVersion: v1, kind: Namespace}
  {{- end }}
  settings: {{- toPrettyJson $settings | nindent 4 }}
{{- end }}
