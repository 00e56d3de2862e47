{{- $needs := include "placement.needs" . | fromJson }}
{{- if $needs.nodes -}}
{{- /* The clean-up takes the name "nodes" from a policy that cannot end holds. */ -}}
{{- $suffix := "nodes" -}}
{{- if ne (toString .Values.cleanUpNodes) "false" -}}
  {{- if eq .Values.mode "monitor" }}{{ $suffix = "monitor" }}{{ else if not $needs.nodeUpdates }}{{ $suffix = "untaint" }}{{ end -}}
{{- end -}}
{{ include "placement.policy" (list . $suffix) }}
  # With Fail, no node could join while the policy server is down, not even a node for the policy server.
  failurePolicy: Ignore
  rules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [nodes]
      operations: [CREATE{{ if $needs.nodeUpdates }}, UPDATE{{ end }}]
  {{- if $needs.status }}
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [nodes/status]
      operations: [UPDATE]
  {{- end }}
  {{- if and $needs.status (not (has "time" $needs.watched)) }}
  matchConditions:
    # A status update is sent only for a node with marks, or if it changes a part of the status that the settings watch.
    - name: not-a-routine-heartbeat
      expression: >-
        !has(request.subResource) || request.subResource != 'status'
        || (has(object.metadata.labels) && ('taints-and-tolerations/waiting' in object.metadata.labels
        || '{{ include "placement.heldBy" . }}' in object.metadata.labels))
        {{- if has "releasedBy" $needs.watched }}
        || (has(object.metadata.annotations) && 'taints-and-tolerations/released-by' in object.metadata.annotations)
        {{- end }}
        {{- with $needs.gateKeys }}
        || (has(object.spec.taints) && object.spec.taints.exists(t, t.key in {{ toJson . }}))
        {{- end }}
        {{- if has "conditions" $needs.watched }}
        || (has(object.status.conditions) ? object.status.conditions : []).map(c, [c.type, c.status])
        != (has(oldObject.status.conditions) ? oldObject.status.conditions : []).map(c, [c.type, c.status])
        {{- end }}
        {{- if has "allocatable" $needs.watched }}
        || (has(object.status.allocatable) ? object.status.allocatable : {})
        != (has(oldObject.status.allocatable) ? oldObject.status.allocatable : {})
        {{- end }}
        {{- if has "anything" $needs.watched }}
        || size(object.status) != size(oldObject.status)
        || object.status.exists(k, !(k in oldObject.status) || (k != 'conditions' && object.status[k] != oldObject.status[k]))
        || (has(object.status.conditions) ? object.status.conditions : []).map(c, [c.type, c.status, has(c.reason) ? c.reason : '', has(c.message) ? c.message : ''])
        != (has(oldObject.status.conditions) ? oldObject.status.conditions : []).map(c, [c.type, c.status, has(c.reason) ? c.reason : '', has(c.message) ? c.message : ''])
        {{- end }}
  {{- end }}
  {{- if $needs.readsPods }}
  contextAwareResources:
    - {apiVersion: v1, kind: Pod}
  {{- end }}
  settings: {{- toPrettyJson (dict "nodes" (include "placement.nodeSettings" . | fromJson)) | nindent 4 }}
{{- end }}
