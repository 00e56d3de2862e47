# Workloads go to AKS spot nodes where there is room, and elsewhere where there is not.
pods:
  rules:
    - name: prefer-spot
      exclude:
        - namespaces: kube-system
        - workloads: [DaemonSet, StatefulSet]
      tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
      preferNodes: kubernetes.azure.com/priority=spot
