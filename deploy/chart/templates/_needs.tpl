{{/* What the settings need from the cluster, as JSON. It is worked out once, and kept in the root context. */}}
{{- define "placement.needs" -}}
  {{- if not .Needs }}{{ $_ := include "placement.workOutNeeds" . | set . "Needs" }}{{ end -}}
  {{- .Needs -}}
{{- end -}}

{{- define "placement.workOutNeeds" -}}
  {{- $pods := default dict .Values.pods -}}
  {{- $nodes := default dict .Values.nodes -}}
  {{- $rules := include "placement.list" $pods.rules | fromJsonArray -}}
  {{- $reserved := include "placement.list" $pods.reservedTaints | fromJsonArray -}}
  {{- $allowed := include "placement.list" $pods.allowedTolerations | fromJsonArray -}}
  {{- $gates := include "placement.list" $nodes.gates | fromJsonArray -}}
  {{- $additions := include "placement.list" $nodes.addTaints | fromJsonArray -}}
  {{- $removals := include "placement.list" $nodes.removeTaints | fromJsonArray -}}
  {{- $needs := dict "denies" $pods.namespaceAnnotations "readsNamespaces" $pods.namespaceAnnotations -}}
  {{- /* The Pod matches that say where Pods are changed, where they are judged, and those that only make exceptions. */ -}}
  {{- $changing := ternary list (list dict) (not (or $pods.namespaceAnnotations $pods.extendedResources)) -}}
  {{- /* A guard refuses an unreadable custom resource in every namespace. */ -}}
  {{- $judging := ternary list (list dict) (not (or $reserved (and $allowed $pods.customResources))) -}}
  {{- $excepting := list -}}
  {{- $watched := list -}}
  {{- $tolerations := list -}}
  {{- $lasting := list -}}
  {{- $gateKeys := list -}}

  {{- range $rules }}{{ $changing = append $changing (default dict .match) }}{{ end -}}
  {{- range $allowed }}{{ $judging = append $judging (default dict .match) }}{{ end -}}
  {{- range concat $rules $allowed -}}
    {{- $excepting = concat $excepting (include "placement.list" .exclude | fromJsonArray) -}}
  {{- end -}}
  {{- range $reserved -}}
    {{- $excepting = concat $excepting (include "placement.list" .allow | fromJsonArray) -}}
  {{- end -}}
  {{- range concat $reserved $allowed -}}
    {{- if ne (include "placement.text" .action) "warn" }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- end -}}
  {{- range $additions -}}
    {{- $lasting = concat $lasting (include "placement.tolerations" . | fromJsonArray) -}}
    {{- $watched = concat $watched (include "placement.statusParts" (default dict .match) | fromJsonArray) -}}
  {{- end -}}
  {{- range $gates -}}
    {{- $awaited := list -}}
    {{- $parts := include "placement.statusParts" (default dict .match) | fromJsonArray -}}
    {{- range prepend (include "placement.list" .readyWhen.anyOf | fromJsonArray) .readyWhen -}}
      {{- range include "placement.list" .pods | fromJsonArray }}{{ $awaited = append $awaited (dict "namespaces" .namespace) }}{{ end -}}
      {{- $parts = concat $parts (include "placement.statusParts" . | fromJsonArray) -}}
    {{- end -}}
    {{- $own := include "placement.tolerations" . | fromJsonArray -}}
    {{- $tolerations = concat $tolerations $own -}}
    {{- range $own }}{{ $gateKeys = append $gateKeys .key }}{{ end -}}
    {{- if .cordon -}}
      {{- $tolerations = append $tolerations (dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule") -}}
    {{- end -}}
    {{- $passing := ternary (include "placement.list" .toleratedBy | fromJsonArray) $awaited (hasKey . "toleratedBy") -}}
    {{- if and $own $passing -}}
      {{- $_ := set $needs "passes" true -}}
      {{- $changing = concat $changing $passing -}}
    {{- end -}}
    {{- /* A retired gate keeps its waker, because the waker releases the nodes that the gate still holds. */ -}}
    {{- if or $awaited .timeout }}{{ $_ := set $needs "waker" true }}{{ end -}}
    {{- if not .retired -}}
      {{- if $awaited }}{{ $_ := set $needs "readsPods" true }}{{ end -}}
      {{- $_ := set $needs "holds" true -}}
      {{- /* A startup gate can act on a status update only while it holds the node. */ -}}
      {{- if eq (include "placement.text" .mode) "continuous" }}{{ $watched = concat $watched $parts (list "releasedBy") }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- range concat $changing $judging $excepting -}}
    {{- if .namespaceLabels }}{{ $_ := set $needs "readsNamespaces" true }}{{ end -}}
  {{- end -}}

  {{- if and $needs.readsNamespaces (eq (include "placement.text" $pods.onNamespaceError) "deny") }}{{ $_ := set $needs "denies" true }}{{ end -}}
  {{- $_ := set $needs "changesPods" (not (empty $changing)) -}}
  {{- $_ := set $needs "pods" (not (empty (or $needs.changesPods $reserved $allowed))) -}}
  {{- $_ := set $needs "nodeUpdates" (not (empty (or $gates $additions))) -}}
  {{- $_ := set $needs "nodes" (not (empty (or $needs.nodeUpdates $removals))) -}}
  {{- $_ := set $needs "status" (and $needs.nodeUpdates (ne (toString $nodes.wake) "false")) -}}
  {{- /* A policy that gets updates cleans up by itself. In monitor mode it cannot, so its holds would never end. */ -}}
  {{- $mayCleanUp := ne (toString .Values.cleanUpNodes) "false" -}}
  {{- $_ := set $needs "cleanUp" (and $mayCleanUp (ternary (not $needs.nodeUpdates) (not (empty $gates)) (eq .Values.mode "protect"))) -}}
  {{- $_ := set $needs "isNamed" (and $needs.nodeUpdates (or $mayCleanUp $needs.holds)) -}}
  {{- $_ := set $needs "changedNamespaces" (include "placement.namespacesOf" $changing | fromJsonArray) -}}
  {{- $_ := set $needs "gates" $gates -}}
  {{- $_ := set $needs "reach" (include "placement.reach" (concat $changing $judging) | fromJsonArray) -}}
  {{- $_ := set $needs "judges" (not (empty (or $reserved $allowed $pods.namespaceAnnotations))) -}}
  {{- $_ := set $needs "judgedReach" (include "placement.reach" (ternary $judging (list dict) (not $pods.namespaceAnnotations)) | fromJsonArray) -}}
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
