{{- $needs := include "placement.needs" . | fromJson }}
{{- if and (.Values.controller).image (or $needs.pods $needs.nodes) }}
{{- $name := print (include "placement.name" .) "-controller" }}
{{- $mayWrite := eq .Values.mode "protect" }}
{{- $reading := list "list" "watch" }}
{{- $writing := ternary (append $reading "patch") $reading $mayWrite }}
{{- $rules := list }}
{{- range list
  (list $needs.nodeUpdates "" "nodes" $writing)
  (list (or $needs.readsPods $needs.changesPods) "" "pods" (ternary $writing $reading $needs.changesPods))
  (list (and $needs.changesPods $needs.readsNamespaces) "" "namespaces" $reading)
  (list $needs.readsPods "apps" "daemonsets" $reading)
  (list (and $mayWrite (or $needs.nodeUpdates $needs.changesPods)) "events.k8s.io" "events" (list "create"))
}}
{{- if first . }}{{ $rules = append $rules (dict "apiGroups" (list (index . 1)) "resources" (list (index . 2)) "verbs" (last .)) }}{{ end }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/component" "placement-controller" -}}
{{ include "placement.account" (list . $name $rules) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  labels: {{- include "placement.labels" . | nindent 4 }}
data:
  values.json: {{ include "placement.settingsFile" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  labels: {{- include "placement.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $labels }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Values.kubewarden.namespace | quote }}
  labels: {{- include "placement.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations:
        # A kubelet can take minutes to refresh a ConfigMap, so new settings get new Pods.
        checksum/settings: {{ include "placement.settingsFile" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "placement.helperPod" (list $needs .Values.controller.tolerations $labels) | nindent 6 }}
      {{- with .Values.controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: controller
          image: {{ .Values.controller.image | quote }}
          args:
            - controller
            - --settings=/settings/values.json
            - --port=8080
            {{- /* `with` would skip 0, which is a valid limit. */}}
            {{- if not (has (toString .Values.controller.maxHeld) (list "" "<nil>")) }}
            - {{ print "--max-held=" .Values.controller.maxHeld | quote }}
            {{- end }}
            {{- /* Admission cleans up. During an upgrade, a replica with old settings would take a new gate for a deleted one. */}}
            {{- if and $needs.gates $needs.isNamed }}
            - --no-clean-up
            {{- end }}
            {{- if not $mayWrite }}
            - --dry-run
            {{- end }}
          ports: [{name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}
          volumeMounts: [{name: settings, mountPath: /settings, readOnly: true}]
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- include "placement.confined" . | nindent 10 }}
      volumes: [{name: settings, configMap: {name: {{ $name }} }}]
{{- end }}
