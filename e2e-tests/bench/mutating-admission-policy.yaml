# The benchmark's rule as a MutatingAdmissionPolicy. The list of tolerations exists, because Kubernetes has already added its own.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: spot}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: is-web
      expression: object.metadata.?labels['app.kubernetes.io/name'].orValue('') == 'web'
    - name: lacks-it
      expression: "!object.spec.tolerations.exists(t, t.?key.orValue('') == 'kubernetes.azure.com/scalesetpriority')"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/tolerations/-', value: {
            'key': 'kubernetes.azure.com/scalesetpriority', 'operator': 'Equal', 'value': 'spot', 'effect': 'NoSchedule'}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: spot}
spec:
  policyName: spot
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: mutating-admission-policy}
