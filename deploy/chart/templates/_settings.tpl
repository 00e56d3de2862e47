{{/* These templates read the settings in every form that users can write. They return JSON unless they say otherwise. */}}

{{/* A list, or one item alone, as a list without nulls. */}}
{{- define "placement.list" -}}
  {{- $items := list -}}
  {{- range ternary . (list .) (kindIs "slice" .) -}}
    {{- if not (kindIs "invalid" .) }}{{ $items = append $items . }}{{ end -}}
  {{- end -}}
  {{- toJson $items -}}
{{- end -}}

{{/* Returns a scalar as plain text. Helm stores every number as a float, which toString would print as 1e+06. */}}
{{- define "placement.text" -}}
  {{- if kindIs "string" . }}{{ trim . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* The toleration for each taint of a gate, or of an entry of addTaints. */}}
{{- define "placement.tolerations" -}}
  {{- $effects := dict "noschedule" "NoSchedule" "prefernoschedule" "PreferNoSchedule" "noexecute" "NoExecute" -}}
  {{- $taints := .taints -}}
  {{- if kindIs "string" $taints }}{{ $taints = splitList "," $taints }}{{ end -}}
  {{- $tolerations := list -}}
  {{- range include "placement.list" $taints | fromJsonArray -}}
    {{- $taint := dict -}}
    {{- if kindIs "map" . -}}
      {{- range $field, $value := . }}{{ $_ := set $taint (lower $field) (include "placement.text" $value) }}{{ end -}}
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
  {{- /* A condition becomes stale with time alone, so every status update can matter. */ -}}
  {{- if .maxAge }}{{ $parts = append $parts "time" }}{{ end -}}
  {{- if not (kindIs "invalid" .allocatable) }}{{ $parts = append $parts "allocatable" }}{{ end -}}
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
  {{- $allowed := include "placement.list" $pods.allowedTolerations | fromJsonArray -}}
  {{- $gates := include "placement.list" $nodes.gates | fromJsonArray -}}
  {{- $additions := include "placement.list" $nodes.addTaints | fromJsonArray -}}
  {{- $removals := include "placement.list" $nodes.removeTaints | fromJsonArray -}}
  {{- $needs := dict "denies" $pods.namespaceAnnotations "readsNamespaces" $pods.namespaceAnnotations -}}
  {{- $podMatches := list -}}
  {{- $watched := list -}}
  {{- $tolerations := list -}}
  {{- $lasting := list -}}
  {{- $gateKeys := list -}}

  {{- range concat $rules $allowed -}}
    {{- $podMatches = concat $podMatches (include "placement.list" .match | fromJsonArray) (include "placement.list" .exclude | fromJsonArray) -}}
  {{- end -}}
  {{- range $reserved -}}
    {{- $podMatches = concat $podMatches (include "placement.list" .allow | fromJsonArray) -}}
  {{- end -}}
  {{- range concat $reserved $allowed -}}
    {{- if ne (include "placement.text" .action) "warn" }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- end -}}
  {{- range $additions -}}
    {{- $lasting = concat $lasting (include "placement.tolerations" . | fromJsonArray) -}}
    {{- $watched = concat $watched (include "placement.statusParts" (default dict .match) | fromJsonArray) -}}
  {{- end -}}
  {{- range $gates -}}
    {{- $waitsForPods := false -}}
    {{- $parts := include "placement.statusParts" (default dict .match) | fromJsonArray -}}
    {{- range prepend (include "placement.list" .readyWhen.anyOf | fromJsonArray) .readyWhen -}}
      {{- if .pods }}{{ $waitsForPods = true }}{{ end -}}
      {{- $parts = concat $parts (include "placement.statusParts" . | fromJsonArray) -}}
    {{- end -}}
    {{- $own := include "placement.tolerations" . | fromJsonArray -}}
    {{- $tolerations = concat $tolerations $own -}}
    {{- range $own }}{{ $gateKeys = append $gateKeys .key }}{{ end -}}
    {{- if .cordon -}}
      {{- $tolerations = append $tolerations (dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule") -}}
    {{- end -}}
    {{- if and $own (ternary $waitsForPods (include "placement.list" .toleratedBy | fromJsonArray) (kindIs "invalid" .toleratedBy)) -}}
      {{- $_ := set $needs "passes" true -}}
      {{- $podMatches = concat $podMatches (include "placement.list" .toleratedBy | fromJsonArray) -}}
    {{- end -}}
    {{- /* A retired gate keeps its waker, because the waker releases the nodes that the gate still holds. */ -}}
    {{- if or $waitsForPods .timeout }}{{ $_ := set $needs "waker" true }}{{ end -}}
    {{- if not .retired -}}
      {{- if $waitsForPods }}{{ $_ := set $needs "readsPods" true }}{{ end -}}
      {{- if $parts }}{{ $_ := set $needs "status" true }}{{ end -}}
      {{- /* A startup gate can act on a status update only while it holds the node. */ -}}
      {{- if eq (include "placement.text" .mode) "continuous" }}{{ $watched = concat $watched $parts }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- range $podMatches -}}
    {{- if .namespaceLabels }}{{ $_ := set $needs "readsNamespaces" true }}{{ end -}}
  {{- end -}}

  {{- if and $needs.readsNamespaces (eq (include "placement.text" $pods.onNamespaceError) "deny") }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- $_ := set $needs "changesPods" (not (empty (or $rules $pods.namespaceAnnotations $pods.extendedResources $needs.passes))) -}}
  {{- $_ := set $needs "pods" (not (empty (or $needs.changesPods $reserved $allowed))) -}}
  {{- $_ := set $needs "nodeUpdates" (not (empty (or $gates $additions))) -}}
  {{- $_ := set $needs "nodes" (not (empty (or $needs.nodeUpdates $removals))) -}}
  {{- $_ := set $needs "status" (and (not (empty (or $needs.status $watched))) (ne (toString $nodes.wake) "false")) -}}
  {{- $_ := set $needs "watched" (uniq $watched) -}}
  {{- $_ := set $needs "tolerations" (uniq $tolerations) -}}
  {{- $_ := set $needs "helperTolerations" (concat $tolerations $lasting | uniq) -}}
  {{- $_ := set $needs "gateKeys" (uniq $gateKeys) -}}
  {{- $byGuards := ternary "Fail" "Ignore" (and (not (empty $needs.denies)) (eq .Values.mode "protect")) -}}
  {{- $_ := set $needs "failurePolicy" (default $byGuards .Values.podFailurePolicy) -}}
  {{- /* Failing closed on kube-system could keep a node's network from starting, and then the policy server too. */ -}}
  {{- $seesSystem := and $needs.changesPods (not (has "kube-system" .Values.excludeNamespaces)) -}}
  {{- $_ := set $needs "systemPolicy" (ternary (ternary "system" "pods" (eq $needs.failurePolicy "Fail")) "" $seesSystem) -}}
  {{- toJson $needs -}}
{{- end -}}

{{/* A message about each gate whose name another policy also uses. Empty in `helm template`, which cannot read the cluster. */}}
{{- define "placement.sharedGates" -}}
  {{- $names := list -}}
  {{- range include "placement.list" (default dict .Values.nodes).gates | fromJsonArray -}}
    {{- $names = append $names (include "placement.text" .name) -}}
  {{- end -}}
  {{- $own := print (include "placement.name" .) "-nodes" -}}
  {{- $found := list -}}
  {{- if and $names (eq .Values.mode "protect") (.Capabilities.APIVersions.Has "policies.kubewarden.io/v1") -}}
    {{- range $policy := (lookup "policies.kubewarden.io/v1" "ClusterAdmissionPolicy" "" "").items -}}
      {{- $nodes := dig "spec" "settings" "nodes" nil $policy -}}
      {{- $acts := and (contains `"nodes"` (toJson $policy.spec.rules)) (ne (toString $policy.spec.mode) "monitor") -}}
      {{- if and (ne $policy.metadata.name $own) $acts (kindIs "map" $nodes) -}}
        {{- range include "placement.list" $nodes.gates | fromJsonArray -}}
          {{- if and (kindIs "map" .) (has (include "placement.text" .name) $names) -}}
            {{- $found = append $found (printf "The policy %s also has a gate named %s." $policy.metadata.name (include "placement.text" .name)) -}}
          {{- end -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- with $found -}}
    {{ join " " . }} Two gates with the same name remove each other's marks from nodes, even on different pools. Give the gate in this release another name and other taints.
  {{- end -}}
{{- end -}}
