{{- define "placement.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" | trimSuffix "." }}
{{- end -}}

{{/* The label of the nodes that this installation holds. */}}
{{- define "placement.heldBy" -}}
held-by.taints-and-tolerations/{{ include "placement.name" . }}
{{- end -}}

{{/* The settings for Nodes as JSON. With the installation's name, the module records its holds and cleans up. */}}
{{- define "placement.nodeSettings" -}}
{{- $nodes := omit (default dict .Values.nodes) "installation" -}}
{{- if (include "placement.needs" . | fromJson).isNamed }}{{ $_ := set $nodes "installation" (include "placement.name" .) }}{{ end -}}
{{- toJson $nodes -}}
{{- end -}}

{{- define "placement.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The fields that all ClusterAdmissionPolicies share. Takes the root context, a mode if it differs, and the suffix of the name. */}}
{{- define "placement.policy" -}}
{{- $root := first . -}}
{{- $image := required "image is required: publish the module with `make push IMAGE=REFERENCE`, then pass --set image=REFERENCE" $root.Values.image -}}
{{- $options := omit $root.Values "pods" "nodes" "global" | deepCopy -}}
{{- if include "placement.aksNamespaces" $root | fromJsonArray }}{{ $_ := set $options.aks "enabled" true }}{{ end -}}
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: {{ include "placement.name" $root }}-{{ last . }}
  labels: {{- include "placement.labels" $root | nindent 4 }}
  annotations:
    # kubectl placement reads the options from this annotation, and the settings from the spec.
    taints-and-tolerations/values: {{ $options | toJson | quote }}
spec:
  module: {{ ternary $image (print "registry://" $image) (contains "://" $image) | quote }}
  policyServer: {{ $root.Values.kubewarden.policyServer | quote }}
  mode: {{ first (rest (initial .)) | default $root.Values.mode }}
  mutating: true
  backgroundAudit: false
  timeoutSeconds: {{ $root.Values.timeoutSeconds }}
  timeoutEvalSeconds: {{ $root.Values.timeoutSeconds }}
{{- end -}}

{{/* The webhook rules for a list of built-in kinds. */}}
{{- define "placement.builtInRules" -}}
{{- $groups := dict "DaemonSet" "apps" "Deployment" "apps" "StatefulSet" "apps" "ReplicaSet" "apps" "Job" "batch" "CronJob" "batch" -}}
{{- range . }}
- apiGroups: [{{ get $groups . | quote }}]
  apiVersions: [v1]
  resources: [{{ lower . }}s]
  operations: [CREATE, UPDATE]
{{- end }}
{{- end -}}

{{/* The webhook rules for the Pods and templates that rules change. */}}
{{- define "placement.podRules" -}}
{{- concat (list "Pod" "DaemonSet") (default list .Values.kinds) | uniq | include "placement.builtInRules" }}
{{- range include "placement.list" (default dict .Values.pods).customResources | fromJsonArray }}
{{- $singular := include "placement.text" .kind | lower }}
{{- $plural := regexReplaceAll "([^aeiou])ys$" (print (regexReplaceAll "(s|x|z|ch|sh)$" $singular "${1}e") "s") "${1}ies" }}
- apiGroups: [{{ include "placement.text" .group | quote }}]
  apiVersions: ["*"]
  resources: [{{ get (default dict $.Values.plurals) (include "placement.text" .kind) | default $plural | quote }}]
  operations: [CREATE, UPDATE]
{{- end }}
{{- end -}}

{{/* Skips the requests that the policy never changes or refuses, whatever the settings are. */}}
{{- define "placement.podConditions" -}}
matchConditions:
  - name: may-be-changed-or-refused
    expression: >-
      request.kind.group == '' && request.kind.kind == 'Pod'
      ? !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations)
      && (request.operation == 'CREATE' || !(has(object.spec.nodeName) || has(object.metadata.deletionTimestamp))
      || ['tolerations', 'nodeSelector', 'affinity'].exists(k, k in object.spec ? !(k in oldObject.spec) || object.spec[k] != oldObject.spec[k] : k in oldObject.spec))
      : request.operation == 'CREATE' || !(request.kind.group == 'apps' || request.kind.kind == 'Job' && request.kind.group == 'batch')
      || object.spec.template != oldObject.spec.template
{{- end -}}

{{/*
Kubewarden's controller usually drops matchLabels, so this uses matchExpressions. Takes an operator and names, and then
any other expressions.
*/}}
{{- define "placement.namespaces" -}}
{{- $expressions := rest (rest .) -}}
{{- with index . 1 }}{{ $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" (first $) "values" .) }}{{ end -}}
{{- with $expressions -}}
namespaceSelector:
  matchExpressions: {{- toYaml . | nindent 4 }}
{{- end -}}
{{- end -}}
