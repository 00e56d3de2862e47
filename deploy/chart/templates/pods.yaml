{{- $needs := include "placement.needs" . | fromJson }}
{{- $isClosed := eq $needs.failurePolicy "Fail" }}
{{- $excluded := concat (default list .Values.excludeNamespaces) (ternary (list "kube-system") list $isClosed) | uniq }}
{{- $settings := dict "pods" (default dict .Values.pods) }}
{{- if $needs.passes }}{{ $_ := set $settings "nodes" .Values.nodes }}{{ end }}
{{- range $part := list (ternary "pods" "" $needs.pods) $needs.systemPolicy | compact | uniq }}
---
{{ include "placement.policy" (list $ $part) }}
  {{- if eq $part "system" }}
  # Failing closed here could keep a node's network from starting, and then the policy server too.
  failurePolicy: Ignore
  {{- include "placement.namespaces" (list "In" (list "kube-system")) | nindent 2 }}
  {{- else }}
  {{- if $isClosed }}
  # Fail closed, so that a Pod cannot avoid a guard during an outage.
  {{- else }}
  # Fail open, because a missing toleration does less harm than a cluster that cannot start Pods.
  {{- end }}
  failurePolicy: {{ $needs.failurePolicy }}
  {{- include "placement.namespaces" (concat (list "NotIn" $excluded) $needs.reach) | nindent 2 }}
  {{- end }}
  rules: {{- include "placement.podRules" $ | trim | nindent 4 }}
  {{- include "placement.podConditions" $ | nindent 2 }}
  {{- if $needs.readsNamespaces }}
  contextAwareResources:
    - {apiVersion: v1, kind: Namespace}
  {{- end }}
  settings: {{- toPrettyJson $settings | nindent 4 }}
{{- end }}
