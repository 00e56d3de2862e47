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

{{/* Like placement.list for texts, of which one string can hold several, with commas. */}}
{{- define "placement.commaList" -}}
  {{- $items := . -}}
  {{- if kindIs "string" . }}{{ $items = regexSplit `\s*,\s*` (trim .) -1 | compact }}{{ end -}}
  {{- include "placement.list" $items -}}
{{- end -}}

{{/* The toleration for each taint of an entry. Its effect is empty for a taint in removeTaints that names none. */}}
{{- define "placement.tolerations" -}}
  {{- $effects := dict "noschedule" "NoSchedule" "prefernoschedule" "PreferNoSchedule" "noexecute" "NoExecute" -}}
  {{- $tolerations := list -}}
  {{- range include "placement.commaList" .taints | fromJsonArray -}}
    {{- $taint := dict -}}
    {{- if kindIs "map" . -}}
      {{- range $field, $value := . }}{{ $_ := set $taint (lower $field) (include "placement.text" $value) }}{{ end -}}
    {{- else -}}
      {{- $parts := include "placement.text" . | trimSuffix "-" | split ":" -}}
      {{- $taint = dict "key" (splitList "=" $parts._0 | first) "effect" $parts._1 -}}
    {{- end -}}
    {{- $effect := get $effects (default "" $taint.effect | lower) -}}
    {{- $tolerations = append $tolerations (dict "key" $taint.key "operator" "Exists" "effect" $effect) -}}
  {{- end -}}
  {{- toJson $tolerations -}}
{{- end -}}

{{/* A selector as matchExpressions. */}}
{{- define "placement.expressions" -}}
  {{- $written := list -}}
  {{- if kindIs "string" . -}}
    {{- range regexFindAll `[^,(\s][^,(]*(\([^)]*\))?` . -1 -}}
      {{- $expression := dict "key" (regexFind `[^\s!=]+` .) "operator" (ternary "DoesNotExist" "Exists" (hasPrefix "!" .)) -}}
      {{- if regexMatch `[=(]` . -}}
        {{- $_ := set $expression "operator" (ternary "NotIn" "In" (regexMatch `(?i)!=|\snotin\s*\(` .)) -}}
        {{- $_ := set $expression "values" (regexReplaceAll `^[^=(]*[=(]+|[\s)]` . "" | splitList ",") -}}
      {{- end -}}
      {{- $written = append $written $expression -}}
    {{- end -}}
  {{- else if . -}}
    {{- range $key, $value := ternary .matchLabels . (or (hasKey . "matchLabels") (hasKey . "matchExpressions")) -}}
      {{- $written = append $written (dict "key" $key "operator" "In" "values" $value) -}}
    {{- end -}}
    {{- $written = concat $written (include "placement.list" .matchExpressions | fromJsonArray) -}}
  {{- end -}}
  {{- $operators := dict "in" "In" "notin" "NotIn" "exists" "Exists" "doesnotexist" "DoesNotExist" -}}
  {{- $expressions := list -}}
  {{- range $written -}}
    {{- $expression := dict "key" (include "placement.text" .key) "operator" (trim .operator | lower | get $operators) -}}
    {{- range include "placement.list" .values | fromJsonArray -}}
      {{- $_ := append (default list $expression.values) (include "placement.text" .) | set $expression "values" -}}
    {{- end -}}
    {{- $expressions = append $expressions $expression -}}
  {{- end -}}
  {{- toJson $expressions -}}
{{- end -}}

{{/* The names, with stars, of the namespaces in which these Pod matches can select a Pod. */}}
{{- define "placement.namespacesOf" -}}
  {{- $names := dict -}}
  {{- range . -}}
    {{- range include "placement.commaList" .namespaces | fromJsonArray | default (list "*") }}{{ $_ := set $names (include "placement.text" .) true }}{{ end -}}
  {{- end -}}
  {{- keys $names | sortAlpha | toJson -}}
{{- end -}}

{{/* The matchExpressions that a Namespace meets if one of these Pod matches can select a Pod in it. */}}
{{- define "placement.reach" -}}
  {{- $names := include "placement.namespacesOf" . | fromJsonArray -}}
  {{- $shared := list -}}
  {{- range $index, $match := . -}}
    {{- $own := include "placement.expressions" $match.namespaceLabels | fromJsonArray -}}
    {{- if eq $index 0 }}{{ $shared = $own }}{{ end -}}
    {{- range $shared }}{{ if not (has . $own) }}{{ $shared = without $shared . }}{{ end }}{{ end -}}
  {{- end -}}
  {{- /* A selector can list only label values, so a name with a star leaves every name possible. */ -}}
  {{- if regexMatch `^([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?(,|$))+$` (join "," $names) -}}
    {{- $shared = prepend $shared (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $names) -}}
  {{- end -}}
  {{- toJson $shared -}}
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
