{{/* Reading the policy's settings in all their written forms. Each template gives JSON. */}}

{{/* A list, or one item alone, as a list without nulls. */}}
{{- define "placement.list" -}}
  {{- $items := list -}}
  {{- range ternary . (list .) (kindIs "slice" .) -}}
    {{- if not (kindIs "invalid" .) }}{{ $items = append $items . }}{{ end -}}
  {{- end -}}
  {{- toJson $items -}}
{{- end -}}

{{/* The toleration for each of a gate's taints. */}}
{{- define "placement.tolerations" -}}
  {{- $effects := dict "noschedule" "NoSchedule" "prefernoschedule" "PreferNoSchedule" "noexecute" "NoExecute" -}}
  {{- $taints := .taints -}}
  {{- if kindIs "string" $taints }}{{ $taints = splitList "," $taints }}{{ end -}}
  {{- $tolerations := list -}}
  {{- range include "placement.list" $taints | fromJsonArray -}}
    {{- $taint := dict -}}
    {{- if kindIs "map" . -}}
      {{- range $field, $value := . }}{{ $_ := set $taint (lower $field) (toString $value | trim) }}{{ end -}}
    {{- else -}}
      {{- $parts := toString . | trim | splitList ":" -}}
      {{- $taint = dict "key" (first $parts | splitList "=" | first) "effect" (last $parts) -}}
    {{- end -}}
    {{- if $taint.key -}}
      {{- $effect := get $effects (default "" $taint.effect | lower) -}}
      {{- $tolerations = append $tolerations (dict "key" $taint.key "operator" "Exists" "effect" $effect) -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $tolerations -}}
{{- end -}}

{{/* The parts of a Node's status that a match reads. */}}
{{- define "placement.statusParts" -}}
  {{- $parts := list -}}
  {{- if .conditions }}{{ $parts = append $parts "conditions" }}{{ end -}}
  {{- if .allocatable }}{{ $parts = append $parts "allocatable" }}{{ end -}}
  {{- range include "placement.list" .jsonPath | fromJsonArray -}}
    {{- if not (regexMatch `^\s*\$(\.(metadata|spec)([.\[]|\s*$)|\[['"](metadata|spec)['"]\])` (toString .)) -}}
      {{- $parts = append $parts "anything" -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $parts -}}
{{- end -}}

{{/* What the settings need from the cluster. */}}
{{- define "placement.needs" -}}
  {{- $pods := default dict .Values.pods -}}
  {{- $nodes := default dict .Values.nodes -}}
  {{- $rules := include "placement.list" $pods.rules | fromJsonArray -}}
  {{- $reserved := include "placement.list" $pods.reservedTaints | fromJsonArray -}}
  {{- $gates := include "placement.list" $nodes.gates | fromJsonArray -}}
  {{- $additions := include "placement.list" $nodes.addTaints | fromJsonArray -}}
  {{- $removals := include "placement.list" $nodes.removeTaints | fromJsonArray -}}
  {{- $needs := dict "denies" $pods.namespaceAnnotations "readsNamespaces" $pods.namespaceAnnotations -}}
  {{- $podMatches := list -}}
  {{- $watched := list -}}
  {{- $tolerations := list -}}

  {{- range $rules -}}
    {{- $podMatches = concat $podMatches (include "placement.list" .match | fromJsonArray) (include "placement.list" .exclude | fromJsonArray) -}}
  {{- end -}}
  {{- range $reserved -}}
    {{- $podMatches = concat $podMatches (include "placement.list" .allow | fromJsonArray) -}}
    {{- if ne (default "deny" .action) "warn" }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- end -}}
  {{- range $additions -}}
    {{- $watched = concat $watched (include "placement.statusParts" (default dict .match) | fromJsonArray) -}}
  {{- end -}}
  {{- range $gates -}}
    {{- $ready := default dict .readyWhen -}}
    {{- $own := include "placement.tolerations" . | fromJsonArray -}}
    {{- $tolerations = concat $tolerations $own -}}
    {{- if .cordon -}}
      {{- $tolerations = append $tolerations (dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule") -}}
    {{- end -}}
    {{- if and $own (ternary $ready.pods .toleratedBy (kindIs "invalid" .toleratedBy)) -}}
      {{- $_ := set $needs "passes" true -}}
      {{- $podMatches = concat $podMatches (include "placement.list" .toleratedBy | fromJsonArray) -}}
    {{- end -}}
    {{- /* A retired gate keeps its waker, which is what releases the nodes that it still holds. */ -}}
    {{- if or $ready.pods .timeout }}{{ $_ := set $needs "waker" true }}{{ end -}}
    {{- if not .retired -}}
      {{- if $ready.pods }}{{ $_ := set $needs "readsPods" true }}{{ end -}}
      {{- $parts := concat (include "placement.statusParts" $ready | fromJsonArray) (include "placement.statusParts" (default dict .match) | fromJsonArray) -}}
      {{- if $parts }}{{ $_ := set $needs "status" true }}{{ end -}}
      {{- /* A startup gate can act on a status report only while it holds the node. */ -}}
      {{- if eq (default "" .mode) "continuous" }}{{ $watched = concat $watched $parts }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- range $podMatches -}}
    {{- if .namespaceLabels }}{{ $_ := set $needs "readsNamespaces" true }}{{ end -}}
  {{- end -}}

  {{- if and $needs.readsNamespaces (eq (default "" $pods.onNamespaceError) "deny") }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- $_ := set $needs "changesPods" (not (empty (or $rules $pods.namespaceAnnotations $pods.extendedResources $needs.passes))) -}}
  {{- $_ := set $needs "pods" (not (empty (or $needs.changesPods $reserved))) -}}
  {{- $_ := set $needs "nodeUpdates" (not (empty (or $gates $additions))) -}}
  {{- $_ := set $needs "nodes" (not (empty (or $needs.nodeUpdates $removals))) -}}
  {{- $_ := set $needs "status" (and (not (empty (or $needs.status $watched))) (ne (toString $nodes.wake) "false")) -}}
  {{- $_ := set $needs "watched" (uniq $watched) -}}
  {{- $_ := set $needs "tolerations" (uniq $tolerations) -}}
  {{- $byGuards := ternary "Fail" "Ignore" (and (not (empty $needs.denies)) (eq .Values.mode "protect")) -}}
  {{- $_ := set $needs "failurePolicy" (default $byGuards .Values.podFailurePolicy) -}}
  {{- /* Failing closed on kube-system could keep a node's network from starting, and the policy server with it. */ -}}
  {{- $seesSystem := and $needs.changesPods (not (has "kube-system" .Values.excludeNamespaces)) -}}
  {{- $_ := set $needs "systemPolicy" (ternary (ternary "system" "pods" (eq $needs.failurePolicy "Fail")) "" $seesSystem) -}}
  {{- toJson $needs -}}
{{- end -}}
