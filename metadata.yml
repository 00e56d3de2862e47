# `kwctl scaffold manifest` copies these rules and sets no failurePolicy, which then is Fail.
# On Nodes that would deadlock a cluster that starts from zero, so Nodes are left to deploy/.
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
mutating: true
# The audit scanner replays every object as a CREATE, which says nothing of a running Pod or Node.
backgroundAudit: false
executionMode: kubewarden-wapc
contextAwareResources:
  - {apiVersion: v1, kind: Namespace}
  - {apiVersion: v1, kind: Pod}
hostCapabilities:
  - kubernetes/get_resource
  - kubernetes/list_resources_by_namespace
annotations:
  io.artifacthub.displayName: Taints and tolerations
  io.artifacthub.resources: Pod, DaemonSet, Node
  io.artifacthub.keywords: taints, tolerations, cordon, scheduling, aks
  io.kubewarden.policy.title: taints-and-tolerations-policy
  io.kubewarden.policy.version: 0.1.0
  io.kubewarden.policy.description: Adds tolerations to Pods and their templates, and holds Nodes by taint or cordon until they are ready
  io.kubewarden.policy.author: The taints-and-tolerations-policy maintainers
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.category: Scheduling
  io.kubewarden.policy.usage: |
    Give Pods a toleration:

    ```yaml
    pods:
      rules:
        - match: {namespaces: kubeflow}
          tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
    ```

    Hold a new Node until it is labelled. Send Nodes to a policy of their own, with `failurePolicy: Ignore`.

    ```yaml
    nodes:
      gates:
        - name: startup
          readyWhen: {labels: example.com/ready=true}
          taints: ["startup-taint.cluster-autoscaler.kubernetes.io/startup:NoSchedule"]
          toleratedBy: [{workloads: DaemonSet}]
    ```

    `docs/settings.md` in the source is the reference.
