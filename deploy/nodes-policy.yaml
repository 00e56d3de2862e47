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
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}
    # For a gate that reads conditions or allocatable, and to clean up soon after a gate is deleted.
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
    # For toleratedBy. Add pods if it names other workloads.
    - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE]}
  settings:
    nodes:
      # With this name, the policy cleans up after a gate that you delete or change. Give each policy its own.
      installation: placement
      gates:
        - name: mig
          mode: continuous
          match:
            labels: nvidia.com/mig.config
          readyWhen:
            labels: nvidia.com/mig.config.state=success
          taints: ["startup-taint.cluster-autoscaler.kubernetes.io/mig:NoSchedule"]
          toleratedBy:
            - workloads: DaemonSet
