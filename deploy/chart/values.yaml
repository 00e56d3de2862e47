# The policy's settings; see docs/settings.md. Every file in policy-settings/ is a values file.
pods: {}
nodes: {}

# Required: where `make push IMAGE=…` published the module. Without a scheme, registry:// is assumed.
image: ""

# monitor only logs what would happen. Kubewarden does not let a policy go from protect back to monitor.
mode: protect

# Kinds to send besides Pod and DaemonSet: Deployment, StatefulSet, ReplicaSet, ReplicationController, Job, CronJob
# or PodTemplate. Changing their Pods is enough for scheduling, and causes no rollout and no GitOps drift.
kinds: []

# The resource name of a kind in pods.customResources, where it is not the English plural: {Chaos: chaoses}.
plurals: {}

# Namespaces whose Pods are never sent to the policy. Kubewarden leaves out its own.
excludeNamespaces: []

# Empty means Fail where a guard denies, since an outage would be a way round it, and Ignore otherwise, since a
# missing toleration does less harm than a cluster that cannot start Pods. Nodes and kube-system always use Ignore.
podFailurePolicy: ""

# For the API server and the evaluation alike. An evaluation that times out first is a denial, even with Ignore.
timeoutSeconds: 10

kubewarden:
  namespace: kubewarden
  policyServer: default

# Only for the plugin's engine kyverno. apply reads what is hidden from Kyverno's ConfigMap; manifests takes it from here.
kyverno:
  namespace: kyverno
  configMap: kyverno
  # The namespaces, and the kinds in any namespace, that its config.resourceFilters and config.webhooks hide.
  hiddenNamespaces: [kube-node-lease, kube-public, kube-system, kyverno]
  hiddenKinds: [ReplicaSet]

aks:
  # Adds a webhook configuration that lets the policy see kube-system, which AKS hides from Kubewarden's own.
  enabled: false
  # Other namespaces for it to see. AKS also hides those that it labels kubernetes.azure.com/managedby=aks or
  # control-plane=true.
  namespaces: []
  # Kubewarden's CA, in base64. Empty means read it from the Secret kubewarden-ca, which `helm template` cannot.
  caBundle: ""

# A CronJob that writes to waiting nodes, so that gates notice a Ready Pod or a timeout. Only such gates get one.
waker:
  enabled: true
  schedule: "* * * * *"
  image: registry.k8s.io/kubectl:v1.34.3
  # Besides the settings' own taints and a cordon. A wildcard would let the job pick a dead node again and again.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# The optional controller, which takes the waker's place. See docs/controller.md.
controller:
  # Where `make push-controller IMAGE=…` published it. With it, the chart also checks the settings before it installs.
  image: ""
  replicas: 2
  # The brake: a count, or a percentage such as 20%, of the nodes that a gate matches. While a gate holds that many, the
  # controller holds no more for a lost Pod. Empty means no limit.
  maxHeld: ""
  # Such as system-cluster-critical, so that the controller gets room on a full cluster.
  priorityClassName: ""
  # Besides the settings' own taints and a cordon. None may be a wildcard. On AKS Automatic, set this to [].
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
