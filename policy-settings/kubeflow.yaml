# yaml-language-server: $schema=../settings.schema.json
# Kubeflow's training jobs may run on AKS spot nodes, and on GPU nodes when they ask for a GPU.
# Their templates get the tolerations too, for queues and schedulers that read the job and not its Pods.
pods:
  extendedResources: true
  rules:
    - name: training-on-spot
      match:
        workloads: [PyTorchJob, TFJob, MPIJob, XGBoostJob, PaddleJob, JAXJob]
      tolerations: &spot ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
    # A TrainJob has no template: it makes a JobSet, which makes Jobs. Their Pods do not name the TrainJob, so this
    # rule matches the Pods of every JobSet. If you run other JobSets, add your training namespaces to the match.
    - name: trainer-on-spot
      match:
        labels: jobset.sigs.k8s.io/jobset-name
      tolerations: *spot
  customResources:
    - {group: kubeflow.org, kind: PyTorchJob, templates: "$.spec.pytorchReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: TFJob, templates: "$.spec.tfReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: MPIJob, templates: "$.spec.mpiReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: XGBoostJob, templates: "$.spec.xgbReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: PaddleJob, templates: "$.spec.paddleReplicaSpecs.*.template"}
    - {group: kubeflow.org, kind: JAXJob, templates: "$.spec.jaxReplicaSpecs.*.template"}
