# For clusters without Helm. Put your published module in place of IMAGE, and check the settings first:
#   kubectl placement check deploy/nodes-policy.yaml
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: placement-nodes
spec:
  module: registry://IMAGE
  mutating: true
  backgroundAudit: false
  # With Fail, no node could join while the policy server is down, not even a node for the policy server.
  failurePolicy: Ignore
  timeoutSeconds: 10
  timeoutEvalSeconds: 10
  # A gate that reads conditions or allocatable also needs nodes/status. A gate with toleratedBy needs a policy for
  # Pods.
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}
  settings:
    nodes:
      gates:
        - name: mig
          mode: continuous
          match:
            labels: nvidia.com/mig.config
          readyWhen:
            labels: nvidia.com/mig.config.state=success
          cordon: true
