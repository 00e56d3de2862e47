{{- $needs := include "placement.needs" . | fromJson }}
{{- if and .Values.aks.enabled $needs.systemPolicy }}
{{- $name := include "placement.name" . }}
{{- $caBundle := .Values.aks.caBundle }}
{{- if not $caBundle }}
{{- $caBundle = dig "data" "ca.crt" "" (lookup "v1" "Secret" .Values.kubewarden.namespace "kubewarden-ca") }}
{{- end -}}
# AKS hides kube-system from every webhook that lacks the annotation below, and Kubewarden's controller overwrites the
# annotations of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}-kube-system
  annotations:
    admissions.enforcer/disabled: "true"
  labels: {{- include "placement.labels" . | nindent 4 }}
    # Kubewarden's controller refreshes the CA bundle of whatever has this label.
    app.kubernetes.io/part-of: kubewarden
webhooks:
  - name: {{ $name }}.kube-system.taints-and-tolerations
    admissionReviewVersions: [v1]
    sideEffects: None
    # This can outlive the policy that it points to.
    failurePolicy: Ignore
    timeoutSeconds: {{ .Values.timeoutSeconds }}
    clientConfig:
      service:
        namespace: {{ .Values.kubewarden.namespace | quote }}
        name: policy-server-{{ .Values.kubewarden.policyServer }}
        port: 443
        path: /validate/clusterwide-{{ $name }}-{{ $needs.systemPolicy }}
      caBundle: {{ required "aks.enabled needs Kubewarden's CA: install Kubewarden first and check kubewarden.namespace, or set aks.caBundle to ca.crt of the Secret kubewarden-ca, in base64" $caBundle | quote }}
    {{- include "placement.namespaces" (list "In" (list "kube-system")) | nindent 4 }}
    rules: {{- include "placement.podRules" . | trim | nindent 6 }}
{{- end }}
