# Pods that ask for a GPU tolerate the taints of GPU nodes.
pods:
  # Stands in for ExtendedResourceToleration: nvidia.com/gpu:NoSchedule, and likewise for other devices.
  extendedResources: true
  rules:
    # For pools that are tainted under another key.
    - name: gpu-pool
      match:
        requests: nvidia.com/gpu
      tolerations: ["sku=gpu:NoSchedule"]
