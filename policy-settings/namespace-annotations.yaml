# yaml-language-server: $schema=../settings.schema.json
# Stands in for PodTolerationRestriction and PodNodeSelector.
# Annotate a Namespace with scheduler.alpha.kubernetes.io/defaultTolerations, .../tolerationsWhitelist or .../node-selector.
pods:
  namespaceAnnotations: true
  # With deny, a Pod is refused while its Namespace cannot be read, so that a whitelist is always enforced.
  onNamespaceError: allow
