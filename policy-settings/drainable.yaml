# yaml-language-server: $schema=../settings.schema.json
# Deployments lose their tolerate-everything entry, so that drained Pods do not come straight back.
# Run kubectl placement explain first: a Deployment that needs a tainted node must be given that taint by name.
pods:
  rules:
    - name: drainable
      match:
        workloads: Deployment
      # Nodes turn ready only after the network's operator has run on them, so it must keep its wildcard.
      exclude:
        - workloads: [Deployment/cilium-operator, Deployment/tigera-operator, Deployment/calico-typha]
        - labels: io.cilium/app=operator
      # Either of these tolerates a cordon.
      removeTolerations: [op=Exists, ":NoSchedule"]
