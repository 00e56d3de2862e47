# Each hunter2 stands for a secret. The workloads leave out, or write unusually, what the API server defaults.
apiVersion: v1
kind: Namespace
metadata: {name: shop, annotations: {contact: hunter2-namespace}}
---
apiVersion: v1
kind: Secret
metadata: {name: keys, namespace: shop}
stringData: {key: hunter2-secret}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: config, namespace: shop}
data: {key: hunter2-config}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, annotations: {kapp.k14s.io/original: hunter2-copy}}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {tier: front, vault: hunter2-annotation}, creationTimestamp: null}
    spec:
      serviceAccountName: web
      hostNetwork: false
      nodeSelector: {}
      tolerations: []
      priorityClassName: ""
      initContainers:
        - {name: init, image: "registry.example:5000/init", command: [hunter2-init], securityContext: {}}
      containers:
        - name: main
          image: web:1
          command: [hunter2-command]
          args: [--token=hunter2-argument, ""]
          env:
            - {name: PASSWORD, value: hunter2-environment}
            - {name: EMPTY, value: ""}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            - {name: MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
          ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP, hostPort: 0}]
          resources: {requests: {cpu: 0.5, memory: 0.5Gi}, limits: {cpu: 2000m, memory: 1024Mi}}
          livenessProbe: {exec: {command: [hunter2-probe]}, initialDelaySeconds: 0}
          readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: hunter2-header}]}}
          startupProbe: {grpc: {port: 80}, periodSeconds: 5}
          lifecycle: {preStop: {exec: {command: [hunter2-hook]}}, postStart: {httpGet: {port: 80}}}
          volumeMounts: [{name: keys, mountPath: /keys, readOnly: false, subPath: ""}]
      volumes:
        - {name: keys, secret: {secretName: keys}}
        - {name: config, configMap: {name: config, defaultMode: 256}}
        - {name: plain}
        - {name: memory, emptyDir: {medium: Memory, sizeLimit: 0.25Gi}}
        - {name: host, hostPath: {path: /tmp}}
        - {name: inline, csi: {driver: csi.example.com, volumeAttributes: {key: hunter2-inline}}}
        - name: projected
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      # Otherwise the scheduler's message would change between two questions.
      schedulingGates: [{name: example.com/later}]
      containers: [{name: main, image: "db:latest"}]
      volumes:
        - name: scratch
          ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1.0Gi}}}}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: disks, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: shop}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      hostNetwork: true
      containers:
        - name: main
          image: logs@sha256:0000000000000000000000000000000000000000000000000000000000000000
          ports: [{containerPort: 9100}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: shop}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: once, resources: {limits: {cpu: 64}}}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: shop}
spec:
  schedule: 0 0 29 2 *
  jobTemplate:
    spec: {template: {spec: {restartPolicy: OnFailure, containers: [{name: main, image: job, args: [hunter2-cron]}]}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec: {minAvailable: 3, selector: {matchLabels: {app: web}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disks}
provisioner: csi.example.com
parameters: {password: hunter2-parameter}
mountOptions: [password=hunter2-option]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: spare}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  storageClassName: spare
  csi: {driver: csi.example.com, volumeHandle: disk-1, volumeAttributes: {key: hunter2-attribute}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: checker}
webhooks:
  - name: checker.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: shop, name: checker, path: /hunter2-webhook}}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}]
---
apiVersion: example.com/v1
kind: Fleet
metadata: {name: boats, namespace: shop}
spec:
  password: hunter2-custom
  roles: [{template: {spec: {containers: [{name: main, image: boat, args: [hunter2-role]}]}}}]
status: {conditions: [{type: Synced, status: "False", message: hunter2-condition}]}
