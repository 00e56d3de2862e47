# yaml-language-server: $schema=../settings.schema.json
# Pods that ask for a GPU tolerate the taints of GPU nodes.
pods:
  # Works like ExtendedResourceToleration: tolerates nvidia.com/gpu:NoSchedule, and the same for other devices.
  extendedResources: true
  rules:
    - name: gpu-pool
      match:
        # Whole GPUs, shared ones, and MIG's slices such as nvidia.com/mig-1g.5gb.
        requests: nvidia.com/*
      # AKS suggests this taint for a GPU pool.
      tolerations: ["sku=gpu:NoSchedule"]
    # A node that offers slices or shares is still tainted nvidia.com/gpu.
    - name: gpu-slices
      match:
        requests: [nvidia.com/mig-*, nvidia.com/gpu.*]
      tolerations: ["nvidia.com/gpu:NoSchedule"]
