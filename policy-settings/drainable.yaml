# yaml-language-server: $schema=../settings.schema.json
# Removes wildcard tolerations from Deployments, so that their Pods do not return to a drained node.
# Run `kubectl placement explain` first: a Deployment that needs a tainted node must tolerate that taint by its key.
pods:
  rules:
    - name: drainable
      match:
        workloads: Deployment
      # Nodes become Ready only after the network operator has run, so the operator must keep its wildcard.
      exclude:
        - workloads: [Deployment/cilium-operator, Deployment/tigera-operator, Deployment/calico-typha]
        - labels: io.cilium/app=operator
      # Either of these tolerates a cordon.
      removeTolerations: [op=Exists, ":NoSchedule"]
