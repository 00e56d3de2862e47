# Deployments lose their tolerate-everything entry, so that drained Pods do not come straight back.
# Run policy-preview explain first: a Deployment that needs a tainted node must be given that taint by name.
pods:
  rules:
    - name: drainable
      match:
        workloads: Deployment
      # Either of these tolerates a cordon.
      removeTolerations: [op=Exists, ":NoSchedule"]
