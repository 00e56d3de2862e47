# Settings that hold a GPU node by a cordon. The preset mig holds it by a taint, which is safer: `kubectl drain` sends
# nothing to a node that is already cordoned, so the gate cannot know of that drain.
nodes:
  gates:
    - name: mig
      mode: continuous
      match:
        labels: nvidia.com/mig.config
      readyWhen:
        labels: nvidia.com/mig.config.state=success
      cordon: true
