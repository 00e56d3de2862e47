# Helm 4 takes a post-renderer only as a plugin. This one runs the policy-preview that is on PATH.
apiVersion: v1
type: postrenderer/v1
name: policy-preview
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: policy-preview
      args: [render]
