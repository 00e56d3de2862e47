# For clusters without Helm. Put your published module in place of IMAGE, and check the settings first:
#   kubectl placement check deploy/pods-policy.yaml
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: placement-pods
spec:
  module: registry://IMAGE
  mutating: true
  backgroundAudit: false
  # With Ignore, Pods still start during an outage, but without their tolerations. Use Fail if a guard denies.
  failurePolicy: Ignore
  timeoutSeconds: 10
  timeoutEvalSeconds: 10
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    # A DaemonSet picks its nodes from its template.
    - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE]}
  # For namespaceLabels or namespaceAnnotations, add:
  # contextAwareResources: [{apiVersion: v1, kind: Namespace}]
  settings:
    pods:
      rules:
        - name: spot
          match:
            namespaces: [kubeflow, kubeflow-*]
          tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
