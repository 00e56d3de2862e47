# Kubeflow's training jobs may run on AKS spot nodes, and on GPU nodes when they ask for a GPU.
# Their templates get the tolerations too, for queues and schedulers that read the job and not its Pods.
pods:
  extendedResources: true
  rules:
    - name: training-on-spot
      match:
        workloads: [PyTorchJob, TFJob, MPIJob]
      tolerations: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
  customResources:
    - {group: kubeflow.org, kind: PyTorchJob, templates: "$.spec.pytorchReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: TFJob, templates: "$.spec.tfReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: MPIJob, templates: "$.spec.mpiReplicaSpecs.*.template"}
