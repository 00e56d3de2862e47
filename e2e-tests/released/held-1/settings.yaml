nodes:
  gates:
    - name: warm
      match: {labels: warming}
      readyWhen: {labels: warm}
      taints: "example.com/warm:NoSchedule"
      labels: {waiting: {cache: cold}, ready: {cache: warm}}
    - name: mig
      mode: continuous
      match: {labels: nvidia.com/mig.config}
      readyWhen: {labels: nvidia.com/mig.config.state=success}
      cordon: true
    - name: network
      mode: continuous
      match: {labels: networked}
      readyWhen: {labels: network=up}
      taints: "example.com/network:NoSchedule"
