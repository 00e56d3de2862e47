{{- if (include "placement.needs" . | fromJson).cleanUp -}}
# This policy releases the nodes that the installation's former gates still hold. It is called for no other node.
# It has the name of the policy that runs gates, so that each replaces the other.
{{ include "placement.policy" (list . "protect" "nodes") }}
  failurePolicy: Ignore
  rules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [nodes]
      operations: [UPDATE]
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [nodes/status]
      operations: [UPDATE]
  objectSelector:
    matchExpressions: [{key: {{ include "placement.heldBy" . }}, operator: Exists}]
  settings:
    nodes: {installation: {{ include "placement.name" . | quote }} }
{{- end }}
