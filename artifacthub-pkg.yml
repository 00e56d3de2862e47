# Artifact Hub reads this file in Git. Before a release, `make artifacthub IMAGE=…` writes its image here.
version: 0.1.0
name: taints-and-tolerations-policy
displayName: Taints and tolerations
createdAt: "2026-12-25T00:00:00Z"
description: Adds tolerations to Pods and their templates, and holds Nodes by taint or cordon until they are ready
license: Apache-2.0
keywords: [taints, tolerations, cordon, scheduling, aks]
containersImages:
  - name: policy
    image: registry.example/taints-and-tolerations-policy:v0.1.0
install: |
  Try it with kwctl:

  ```console
  kwctl pull registry://registry.example/taints-and-tolerations-policy:v0.1.0
  ```

  Install it with the chart in the source:

  ```console
  helm install placement deploy/chart -f policy-settings/spot.yaml --set image=registry.example/taints-and-tolerations-policy:v0.1.0
  ```
annotations:
  kubewarden/mutation: "true"
  kubewarden/resources: Pod, DaemonSet, Node
  kubewarden/contextAwareResources: |
    - {apiVersion: v1, kind: Namespace}
    - {apiVersion: v1, kind: Pod}
  kubewarden/rules: |
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE, UPDATE]
    - apiGroups: [apps]
      apiVersions: [v1]
      resources: [daemonsets]
      operations: [CREATE, UPDATE]
  # A copy of questions-ui.yml.
  kubewarden/questions-ui: |
    questions:
      - variable: pods.rules
        label: Pod rules
        description: Every matching rule applies, in order.
        group: Pods
        type: sequence[
        default: []
        sequence_questions:
          - {variable: name, label: Name, type: string, required: false, default: spot, tooltip: "A DNS label, unique among rules."}
          - {variable: match.namespaces, label: Namespaces, type: "array[", required: false, default: [kubeflow], tooltip: "Namespace names. * matches any characters."}
          - {variable: tolerations, label: Tolerations, type: "array[", required: true, default: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"], tooltip: "key=value:Effect, key:Effect or key."}
          - {variable: onConflict, label: On conflict, type: enum, options: [extend, keep, replace], default: extend, tooltip: "What to do when the Pod already has a toleration with the same key."}
      - variable: pods.reservedTaints
        label: Reserved taints
        description: Taints that only the allowed namespaces may tolerate.
        group: Pods
        type: sequence[
        default: []
        sequence_questions:
          - {variable: taint, label: Taint, type: string, required: true, default: "CriticalAddonsOnly=true:NoSchedule"}
          - {variable: allow.namespaces, label: Allowed namespaces, type: "array[", required: false, default: [kube-system]}
          - {variable: action, label: Action, type: enum, options: [deny, warn], default: deny}
      - variable: pods.extendedResources
        label: Tolerate extended resources
        description: A Pod that requests an extended resource, such as nvidia.com/gpu, tolerates the taint with the same key.
        group: Pods
        type: boolean
        default: false
      - variable: pods.namespaceAnnotations
        label: Honour namespace annotations
        description: Default tolerations, whitelist and node selector, under scheduler.alpha.kubernetes.io/.
        group: Pods
        type: boolean
        default: false
      - variable: pods.onNamespaceError
        label: When a Namespace cannot be read
        group: Pods
        type: enum
        options: [allow, deny]
        default: allow
      - variable: nodes.gates
        label: Node gates
        description: A gate keeps Pods off a Node until the Node is ready. Add nodes to the policy's rules, and set the policy's failure policy to Ignore.
        group: Nodes
        type: sequence[
        default: []
        sequence_questions:
          - {variable: name, label: Name, type: string, required: true, default: startup}
          - {variable: readyWhen.labels, label: Ready when labelled, type: string, required: true, default: example.com/ready=true}
          - {variable: mode, label: Mode, type: enum, options: [startup, continuous], default: startup}
          - {variable: taints, label: Taints, type: "array[", required: false, default: ["startup-taint.cluster-autoscaler.kubernetes.io/startup:NoSchedule"]}
          - {variable: cordon, label: Cordon, type: boolean, default: false}
          - {variable: toleratedBy.workloads, label: Workloads that may run on a held Node, type: "array[", required: false, default: [DaemonSet]}
      - variable: nodes.wake
        label: React at once to Node status updates
        group: Nodes
        type: boolean
        default: true
