# Tests what docs/let-teams-choose-a-pool.md promises. Another test checks that the page shows the same settings.
cases:
  - name: a Pod that selects an allowed pool gets the pool's toleration
    settings: &by-name
      pods:
        rules:
          - name: batch
            match: {namespaces: [team-a, team-b], nodeSelector: agentpool=batch}
            tolerations: ["pool=batch:NoSchedule"]
          - name: gpu
            match: {namespaces: [team-a], nodeSelector: agentpool=gpu}
            tolerations: ["pool=gpu:NoSchedule"]
        reservedTaints:
          - {taint: "pool=batch:NoSchedule", allow: [{namespaces: kube-system}]}
          - {taint: "pool=gpu:NoSchedule", allow: [{namespaces: kube-system}]}
    object: {metadata: {namespace: team-a}}
    pod: {spec: {nodeSelector: {agentpool: gpu}}}
    want: {pod: {spec: {tolerations: ["pool=gpu:NoSchedule"]}}}

  - name: a Pod that selects no pool is not changed
    settings: *by-name
    object: {metadata: {namespace: team-a}}

  - name: a Pod that selects another team's pool gets no toleration
    settings: *by-name
    object: {metadata: {namespace: team-b}}
    pod: {spec: {nodeSelector: {agentpool: gpu}}}

  - name: a Pod with its own toleration for another team's pool is rejected
    settings: *by-name
    object: {metadata: {namespace: team-b}}
    pod: {spec: {nodeSelector: {agentpool: gpu}, tolerations: ["pool=gpu:NoSchedule"]}}
    rejected: [pool=gpu]

  - name: a Pod that selects an allowed pool may not tolerate every taint
    settings: *by-name
    object: {metadata: {namespace: team-b}}
    pod: {spec: {nodeSelector: {agentpool: batch}, tolerations: [{operator: Exists}]}}
    rejected: [pool=]

  - name: a label on the Namespace allows the pool
    settings: &by-label
      pods:
        rules:
          - name: gpu
            match: {namespaceLabels: example.com/gpu=allowed, nodeSelector: agentpool=gpu}
            tolerations: ["pool=gpu:NoSchedule"]
        reservedTaints:
          - {taint: "pool=gpu:NoSchedule", allow: [{namespaces: kube-system}]}
    cluster: [{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {example.com/gpu: allowed}}}]
    pod: {spec: {nodeSelector: {agentpool: gpu}}}
    want: {pod: {spec: {tolerations: ["pool=gpu:NoSchedule"]}}}

  - name: without the label on the Namespace, the toleration is rejected
    settings: *by-label
    cluster: [{apiVersion: v1, kind: Namespace, metadata: {name: shop}}]
    pod: {spec: {nodeSelector: {agentpool: gpu}, tolerations: ["pool=gpu:NoSchedule"]}}
    rejected: [pool=gpu]
