{{- $needs := include "placement.needs" . | fromJson }}
{{- $namespaces := include "placement.aksNamespaces" . | fromJsonArray }}
{{- if $namespaces }}
{{- $name := include "placement.name" . }}
{{- $caBundle := .Values.aks.caBundle }}
{{- if not $caBundle }}
{{- $caBundle = dig "data" "ca.crt" "" (lookup "v1" "Secret" .Values.kubewarden.namespace "kubewarden-ca") }}
{{- end -}}
# AKS hides its namespaces from every webhook that lacks the annotation below. Kubewarden overwrites the annotations of
# the webhooks that it manages, so this is a separate webhook configuration.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}-kube-system
  annotations:
    admissions.enforcer/disabled: "true"
  labels: {{- include "placement.labels" . | nindent 4 }}
    # Kubewarden's controller refreshes the CA bundle of every webhook configuration with this label.
    app.kubernetes.io/part-of: kubewarden
webhooks:
  # Kubewarden 1.37.2 renamed a policy's URL path. The call to the wrong path fails at once, and the failure is ignored.
  {{- range $webhook, $prefix := dict "kube-system" "clusterwide-" "kw-cap.kube-system" "kw.cap." }}
  - name: {{ $name }}.{{ $webhook }}.taints-and-tolerations
    admissionReviewVersions: [v1]
    sideEffects: None
    # This webhook can outlive the policy that it calls.
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.timeoutSeconds }}
    clientConfig:
      service:
        namespace: {{ $.Values.kubewarden.namespace | quote }}
        name: policy-server-{{ $.Values.kubewarden.policyServer }}
        port: 443
        path: /validate/{{ $prefix }}{{ $name }}-{{ default "pods" $needs.systemPolicy }}
      caBundle: {{ required "The webhook for AKS needs Kubewarden's CA certificate, but the chart could not read the Secret kubewarden-ca. Install Kubewarden first and check kubewarden.namespace, or set aks.caBundle to ca.crt of the Secret kubewarden-ca, in base64. To leave that webhook out, set aks.enabled=false" $caBundle | quote }}
    {{- include "placement.namespaces" (list "In" $namespaces) | nindent 4 }}
    rules: {{- include "placement.podRules" $ | trim | nindent 6 }}
    {{- include "placement.podConditions" $ | nindent 4 }}
  {{- end }}
{{- end }}
