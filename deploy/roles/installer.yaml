# Permissions for the commands `apply`, `uninstall`, `release` and `status`. Bind this role together with
# placement-diagnoser. Anyone who can edit admission policies can change every Pod, so give this role only to cluster
# administrators.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: placement-installer
rules:
  # The policies. Keep the engines that you use.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [create, patch, delete]
  - apiGroups: [policies.kubewarden.io]
    resources: [clusteradmissionpolicies]
    verbs: [create, patch, delete]
  - apiGroups: [policies.kyverno.io]
    resources: [mutatingpolicies, validatingpolicies]
    verbs: [create, patch, delete]

  # Only for Kubewarden on AKS, or with --aks.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kubewarden-ca]
    verbs: [get]

  # Probes are dry runs of these requests. Real patches release nodes, update Pending Pods and restart workloads.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [create, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [create, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [patch]

  # Only for the controller or the waker.
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts, configmaps]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, patch, delete]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [create, patch, delete]
  # Kubernetes lets you grant only the permissions that you have. These are the controller's other permissions.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
