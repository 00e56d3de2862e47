# The policy's settings; see docs/settings.md. Every file in policy-settings/ is a values file.
pods: {}
nodes: {}

# Required: where `make push IMAGE=…` published the module. Without a scheme, registry:// is assumed.
image: ""

# protect or monitor. monitor only logs what would happen. Kubewarden cannot switch a policy from protect to monitor.
mode: protect

# Kinds that rules change in addition to Pod and DaemonSet: Deployment, StatefulSet, ReplicaSet,
# ReplicationController, Job, CronJob or PodTemplate. You seldom need these: changing only their Pods is enough for
# scheduling, and causes no rollout and no GitOps drift. Guards judge workloads whether or not they are listed here.
kinds: []

# The resource name of a kind in pods.customResources, where it is not the English plural: {Chaos: chaoses}.
plurals: {}

# Namespaces whose Pods are never sent to the policy. Kubewarden always excludes its own namespace.
excludeNamespaces: []

# Fail, Ignore or empty. Empty means Fail if a guard denies, so that a Pod cannot avoid the guard during an outage.
# Otherwise empty means Ignore, because a missing toleration does less harm than a cluster that cannot start Pods. Nodes
# and kube-system always use Ignore.
podFailurePolicy: ""

# The timeout of both the webhook call and the policy's evaluation. If the evaluation times out first, the request is
# denied, even with Ignore.
timeoutSeconds: 10

# An installation without gates keeps one small policy on Nodes. It is called only for the nodes that the installation's
# former gates still hold, and it releases them. Set this to false where policies on Nodes are forbidden, as on AKS
# Automatic.
cleanUpNodes: true

kubewarden:
  namespace: kubewarden
  policyServer: default

# Used only by `kubectl placement --engine kyverno`. `apply` reads the hidden namespaces and kinds from Kyverno's
# ConfigMap. `manifests` uses the lists below.
kyverno:
  namespace: kyverno
  configMap: kyverno
  # The namespaces and kinds that Kyverno's config.resourceFilters and config.webhooks hide from all policies.
  hiddenNamespaces: [kube-node-lease, kube-public, kube-system, kyverno]
  hiddenKinds: [ReplicaSet]

aks:
  # Adds a webhook configuration that lets the policy see kube-system. AKS hides kube-system from Kubewarden's webhooks.
  # true, false or null. null means true if the cluster is AKS and the settings need kube-system. `manifests` and
  # `helm template` cannot see the cluster, so there null means false.
  enabled: null
  # More namespaces for that webhook. AKS also hides the namespaces with the label kubernetes.azure.com/managedby=aks or
  # control-plane=true.
  namespaces: []
  # Kubewarden's CA certificate, in base64. If this is empty, the chart reads the Secret kubewarden-ca. `helm template`
  # cannot read Secrets, so it needs this value.
  caBundle: ""

# A CronJob that updates held nodes, so that a gate notices a Ready Pod or a timeout. It is installed only if a gate
# waits for Pods or has a timeout.
waker:
  enabled: true
  schedule: "* * * * *"
  image: registry.k8s.io/kubectl:v1.34.3
  # The chart adds tolerations for the settings' taints and for a cordon. Do not add a toleration without a key: the job
  # could then be scheduled on a dead node again and again.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# The optional controller, which replaces the waker. See docs/controller.md.
controller:
  # Where `make push-controller IMAGE=…` published the controller. If this is set, the chart also checks the settings
  # before it installs them.
  image: ""
  replicas: 2
  # The brake: a count, or a percentage such as 20%, of the nodes that a gate matches. While a gate holds that many
  # nodes, the controller holds no more nodes for a lost Pod. Empty means the controller's default, 50%. 100% turns the
  # brake off.
  maxHeld: ""
  # For example system-cluster-critical, so that the controller can be scheduled on a full cluster.
  priorityClassName: ""
  # The chart adds tolerations for the settings' taints and for a cordon. Each toleration needs a key. On AKS Automatic,
  # set this to [].
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
