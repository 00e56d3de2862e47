# The Pods of chosen namespaces may run on AKS spot nodes.
pods:
  rules:
    - name: spot
      match:
        namespaces: [kubeflow, kubeflow-*]
      tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
      # To keep them off every other node, add:
      # requireNodes: kubernetes.azure.com/priority=spot
