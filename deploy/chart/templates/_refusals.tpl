{{/*
Settings that the module refuses would stop the whole policy server. values.schema.json judges each entry alone, and
these templates compare the entries, as crates/core/src/settings/cross_checks.rs does. They fail, or return nothing.
*/}}
{{- define "placement.refuseInvalidSettings" -}}
  {{- $name := include "placement.name" . -}}
  {{- $given := include "placement.text" (.Values.nodes).installation -}}
  {{- if and (not (kindIs "invalid" (.Values.nodes).installation)) (ne $given $name) -}}
    {{- fail (printf "nodes.installation: is %q, but this release marks its nodes as %q: remove the key, which the chart sets" $given $name) -}}
  {{- end -}}
  {{- if (.Values.pods).checkOnly -}}
    {{- fail "pods.checkOnly: is only for a policy that you write: remove the key, which the chart sets. Guards judge every kind that the value kinds leaves out" -}}
  {{- end -}}
  {{- /* What each entry uses, mapped to that entry's path. */ -}}
  {{- $owners := dict -}}
  {{- /* The matches for Pods and for Nodes, each as a pair of its path and itself. */ -}}
  {{- $matches := dict "pods" list "nodes" list -}}
  {{- /* The fields that the settings can change, which no match may read. */ -}}
  {{- $written := dict "pods" (list "spec tolerations") "nodes" (list
    "spec taints" "spec unschedulable" "metadata labels taints-and-tolerations/waiting"
    "metadata annotations taints-and-tolerations/waiting-for" "metadata annotations taints-and-tolerations/cordoned-by"
    "metadata annotations taints-and-tolerations/released-by" "metadata annotations node.alpha.kubernetes.io/ttl") -}}
  {{- /* The keys that rules put in a nodeSelector. */ -}}
  {{- $selected := dict -}}
  {{- $count := 0 -}}

  {{- range $section := splitList " " "pods.rules pods.reservedTaints pods.allowedTolerations pods.customResources nodes.removeTaints nodes.addTaints nodes.gates" -}}
    {{- $half := splitList "." $section | first -}}
    {{- range $index, $entry := splitList "." $section | last | get (get $.Values $half | default dict) | default list | include "placement.list" | fromJsonArray -}}
      {{- $count = add1 $count -}}
      {{- $path := printf "%s[%d]" $section $index -}}

      {{- $uses := list -}}
      {{- with include "placement.text" .name }}{{ $uses = append $uses (printf "the name %q in %s" . $section) }}{{ end -}}
      {{- range keys (default dict (.labels).waiting) (default dict (.labels).ready) | uniq -}}
        {{- $uses = append $uses (printf "the label %q" .) -}}
        {{- $_ := print "metadata labels " . | append $written.nodes | set $written "nodes" -}}
      {{- end -}}
      {{- range include "placement.tolerations" . | fromJsonArray -}}
        {{- $key := .key -}}
        {{- range compact (list .effect) | default (list "NoSchedule" "PreferNoSchedule" "NoExecute") -}}
          {{- $uses = append $uses (printf "the taint \"%s:%s\"" $key .) -}}
        {{- end -}}
      {{- end -}}
      {{- range $uses -}}
        {{- $owner := get $owners . -}}
        {{- $mayShare := or (eq $section "nodes.removeTaints") (and (hasPrefix "nodes.addTaints" $owner) (eq $section "nodes.addTaints") (ne $owner $path)) -}}
        {{- if and $owner (not $mayShare) }}{{ fail (printf "%s: %s is a duplicate, already used by %s: change or remove one of the two" $path . $owner) }}{{ end -}}
        {{- $_ := set $owners . $path -}}
      {{- end -}}

      {{- range keys (default dict .nodeSelector) }}{{ $_ := set $selected . true }}{{ end -}}
      {{- range list .requireNodes .preferNodes -}}
        {{- if include "placement.expressions" . | fromJsonArray }}{{ $_ := append $written.pods "spec affinity" | uniq | set $written "pods" }}{{ end -}}
      {{- end -}}
      {{- range $key, $value := merge (pick . "match" "exclude" "allow" "toleratedBy" "readyWhen") (dict "readyWhen.anyOf" (.readyWhen).anyOf) -}}
        {{- $of := ternary "pods" $half (eq $key "toleratedBy") -}}
        {{- range include "placement.list" $value | fromJsonArray }}{{ $_ := append (get $matches $of) (list (print $path "." $key) .) | set $matches $of }}{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- if gt $count 1000 }}{{ fail (printf "pods and nodes have %d entries, and the limit is 1,000: merge rules, or split them between two releases" $count) }}{{ end -}}

  {{- $byNamespace := (.Values.pods).namespaceAnnotations -}}
  {{- if or $byNamespace $selected }}{{ $_ := append $written.pods "spec nodeSelector" | set $written "pods" }}{{ end -}}
  {{- range $half, $list := $matches -}}
    {{- range $list -}}
      {{- $path := first . }}{{ $match := last . }}{{ $read := list }}{{ $fields := list -}}
      {{- range $key, $parent := dict "nodeSelector" "spec" "labels" "metadata" "annotations" "metadata" -}}
        {{- range get $match $key | include "placement.expressions" | fromJsonArray -}}
          {{- $field := join " " (list $parent $key .key) -}}
          {{- $fields = append $fields $field -}}
          {{- if or (has $field (get $written $half)) (and (eq $key "nodeSelector") (or $byNamespace (hasKey $selected .key))) }}{{ $read = append $read $field }}{{ end -}}
        {{- end -}}
      {{- end -}}
      {{- range $jsonPath := include "placement.list" $match.jsonPath | fromJsonArray -}}
        {{- range get $written $half -}}
          {{- if regexMatch (include "placement.pathsTo" .) (trim $jsonPath | replace "..[?" "..*[?" | replace ".." "~~.") }}{{ $read = append $read . }}{{ end -}}
        {{- end -}}
      {{- end -}}
      {{- /* Nor may a Node match read the record of any installation's holds. */ -}}
      {{- $heldBy := "held-by.taints-and-tolerations/" -}}
      {{- if and (eq $half "nodes") (or (contains $heldBy (toJson $match.jsonPath)) (contains (print " " $heldBy) (join " " $fields))) }}{{ $read = append $read $heldBy }}{{ end -}}
      {{- with $read -}}
        {{- fail (printf "%s: reads %s, which these settings can change: match on a field that the policy does not change" $path (first . | replace " " ".")) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/*
A regular expression for the JSONPaths that name a field. Takes the field's keys, with spaces between them. In the
JSONPath, write `..` as `~~.`: each `~` can stand for one key.
*/}}
{{- define "placement.pathsTo" -}}
  {{- $text := `(?:'[^']*'|"[^"]*")` -}}
  {{- /* The path goes on after a filter, and also at each @ inside the filter. */ -}}
  {{- $filters := printf `(?:\.?\[\s*\?(?:[^\[\]'"]|%s|\[(?:[^\[\]'"]|%s)*\])*[\]@])*` $text $text -}}
  {{- $keys := splitList " " . -}}
  ^\$
  {{- range $depth, $key := $keys -}}
    {{- $step := printf `\.?\[\s*(?:%s\s*,\s*)*['"]%s['"](?:\s*,\s*%s)*\s*\]` $text (regexQuoteMeta $key) $text -}}
    {{- if not (contains "." $key) }}{{ $step = printf `%s|\.%s` $step $key }}{{ end -}}
    {{- if lt (add1 $depth) (len $keys) -}}
      {{- printf `%s(?:~|~*(?:%s|\.\*|\.?\[\s*\*\s*\]))` $filters $step -}}
    {{- else -}}
      {{- printf `%s~*(?:%s)(?:$|[^-/_\pL\pN])` $filters $step -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
