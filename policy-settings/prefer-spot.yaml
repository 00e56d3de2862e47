# yaml-language-server: $schema=../settings.schema.json
# Stateless workloads go to AKS spot nodes where there is room, and elsewhere where there is not.
pods:
  rules:
    - name: prefer-spot
      exclude:
        - namespaces: kube-system
        - workloads: [DaemonSet, StatefulSet]
        # A disk must be detached and attached again each time that a spot node is taken back.
        - jsonPath: $.spec.volumes[*].persistentVolumeClaim
      tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
      preferNodes: kubernetes.azure.com/priority=spot
