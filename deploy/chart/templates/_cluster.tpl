{{/* These templates read the cluster. `helm template` has no cluster, so there they find nothing. */}}

{{/* Whether the cluster is AKS, and the held nodes. Nodes are listed once, and the result is kept in the root context. */}}
{{- define "placement.cluster" -}}
  {{- if not (hasKey . "Cluster") -}}
    {{- $cluster := dict "held" list -}}
    {{- range (lookup "v1" "Node" "" "").items -}}
      {{- $labels := default dict .metadata.labels -}}
      {{- if hasKey $labels "kubernetes.azure.com/cluster" }}{{ $_ := set $cluster "isAks" true }}{{ end -}}
      {{- $gates := dig "annotations" "taints-and-tolerations/waiting-for" "" .metadata | nospace | splitList "," | compact -}}
      {{- $isRecorded := hasKey $labels (include "placement.heldBy" $) -}}
      {{- if or $gates $isRecorded -}}
        {{- $node := dict "name" .metadata.name "host" (get $labels "kubernetes.io/hostname") "gates" $gates "isOurs" $isRecorded -}}
        {{- $_ := set $node "namesHolder" (contains "held-by.taints-and-tolerations/" (keys $labels | join " ")) -}}
        {{- $_ := set $cluster "held" (append $cluster.held $node) -}}
      {{- end -}}
    {{- end -}}
    {{- $_ := set . "Cluster" $cluster -}}
  {{- end -}}
  {{- toJson .Cluster -}}
{{- end -}}

{{/* The nodes that some gates hold with marks of format 1, which name no installation. Takes the root context and the gates. */}}
{{- define "placement.heldWithOlderMarks" -}}
  {{- $found := list -}}
  {{- range $node := (include "placement.cluster" (first .) | fromJson).held -}}
    {{- range last $ -}}
      {{- if and (not $node.namesHolder) (has (include "placement.text" .name) $node.gates) }}{{ $found = append $found $node }}{{ break }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $found -}}
{{- end -}}

{{/* The namespaces for the webhook for AKS. Empty if that webhook is not wanted. */}}
{{- define "placement.aksNamespaces" -}}
  {{- $needs := include "placement.needs" . | fromJson -}}
  {{- $hidden := list -}}
  {{- range prepend (default list .Values.aks.namespaces) "kube-system" | uniq -}}
    {{- if not (has . $.Values.excludeNamespaces) }}{{ $hidden = append $hidden . }}{{ end -}}
  {{- end -}}
  {{- $isEnabled := .Values.aks.enabled -}}
  {{- if kindIs "invalid" $isEnabled -}}
    {{- range $needs.changedNamespaces -}}
      {{- if regexMatch (printf "(?m)^%s$" (regexQuoteMeta . | replace `\*` ".*")) (join "\n" $hidden) }}{{ $isEnabled = true }}{{ end -}}
    {{- end -}}
    {{- $isEnabled = and $isEnabled (include "placement.cluster" . | fromJson).isAks -}}
  {{- end -}}
  {{- toJson (and $isEnabled $needs.changesPods $hidden | default list) -}}
{{- end -}}

{{/*
The module cleans up after a gate only where the node's marks name the installation. So an upgrade must not take away
a gate, or what it holds by, while that gate holds a node with older marks. Nor may it take away the last gate while
nodes are held, if no policy is left that cleans up.
*/}}
{{- define "placement.refuseToStrandNodes" -}}
  {{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has "policies.kubewarden.io/v1") -}}
    {{- $needs := include "placement.needs" . | fromJson -}}
    {{- if not (or $needs.gates $needs.cleanUp (and $needs.isNamed (eq .Values.mode "protect"))) -}}
      {{- range (include "placement.cluster" . | fromJson).held -}}
        {{- if .isOurs }}{{ fail (printf "this upgrade would leave nodes held for ever, such as %s, because no policy would be left to release them. Leave cleanUpNodes on and the mode at protect, or release the nodes first: kubectl placement release -l %s" .name (include "placement.heldBy" $)) }}{{ end -}}
      {{- end -}}
    {{- end -}}
    {{- $gates := dict -}}
    {{- range $needs.gates }}{{ $_ := set $gates (include "placement.text" .name) . }}{{ end -}}
    {{- $installed := lookup "policies.kubewarden.io/v1" "ClusterAdmissionPolicy" "" (print (include "placement.name" .) "-nodes") -}}
    {{- range $old := include "placement.list" ((($installed.spec).settings).nodes).gates | fromJsonArray -}}
      {{- $name := include "placement.text" .name -}}
      {{- $new := get $gates $name | default dict -}}
      {{- $kept := include "placement.tolerations" $new | fromJsonArray -}}
      {{- $isLost := and .cordon (not $new.cordon) -}}
      {{- range include "placement.tolerations" . | fromJsonArray }}{{ $isLost = or $isLost (not (has . $kept)) }}{{ end -}}
      {{- with and $isLost (include "placement.heldWithOlderMarks" (list $ (list $old)) | fromJsonArray) -}}
        {{- fail (printf "this upgrade would leave %d node(s) held for ever, such as %s, because an earlier version's gate %s holds them. First upgrade with that gate unchanged, wait five minutes, and then change it. Or release the nodes now: kubectl placement release --gate %s -l taints-and-tolerations/waiting" (len .) (first .).name $name $name) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
