apiVersion: v2
name: taints-and-tolerations-policy
description: Adds tolerations to Pods and their templates, and holds Nodes by taint or cordon until they are ready
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [taints, tolerations, cordon, scheduling, aks]
annotations:
  artifacthub.io/license: Apache-2.0
