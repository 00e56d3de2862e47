{{/* Templates for the waker, the controller and the hooks. All run in Kubewarden's namespace, which no policy sees. */}}

{{/* A ServiceAccount with its permissions. Takes the root context, the name, the rules and, for a hook, its annotations. */}}
{{- define "placement.account" -}}
{{- $root := first . }}{{ $name := index . 1 -}}
{{- $metadata := dict "labels" (include "placement.labels" $root | fromYaml) -}}
{{- if eq (len .) 4 }}{{ $metadata = dict "annotations" (last .) }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $root.Values.kubewarden.namespace | quote }}
  {{- toYaml $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- toYaml $metadata | nindent 2 }}
{{- with index . 2 }}
rules: {{- toYaml . | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Values.kubewarden.namespace | quote }}}
{{- end -}}

{{/* The scheduling and security fields of a Pod. Takes placement.needs, more tolerations and, for the controller, its labels. */}}
{{- define "placement.helperPod" -}}
nodeSelector: {kubernetes.io/os: linux}
# The Pod must be able to run while every node is held. It prefers other nodes, as a held node may lack a network.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: taints-and-tolerations/waiting, operator: DoesNotExist}]
{{- if eq (len .) 3 }}
      - weight: 100
        preference:
          matchExpressions:
            - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
            - {key: kubernetes.azure.com/priority, operator: NotIn, values: [spot]}
            - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
            - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
            - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
            - {key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"]}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm: {labelSelector: {matchLabels: {{ toJson (last .) }} }, topologyKey: kubernetes.io/hostname}
      - weight: 50
        podAffinityTerm: {labelSelector: {matchLabels: {{ toJson (last .) }} }, topologyKey: topology.kubernetes.io/zone}
{{- end }}
tolerations: {{- concat (first .).helperTolerations (default list (index . 1)) | uniq | toYaml | nindent 2 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "placement.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The file that the controller and the check read. */}}
{{- define "placement.settingsFile" -}}
{{- $unseen := append (default list .Values.excludeNamespaces) .Values.kubewarden.namespace -}}
{{- $nodes := ternary .Values.nodes (include "placement.nodeSettings" . | fromJson) (empty (include "placement.needs" . | fromJson).gates) -}}
{{ dict "pods" .Values.pods "nodes" $nodes "excludeNamespaces" $unseen | toJson | quote }}
{{- end -}}
