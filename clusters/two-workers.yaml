format: 1
kind: ClusterDefinition
name: two-workers
controlPlane:
  members: 1
  zones: [us-west-2a]
nodeGroups:
  - name: workers
    size: 2
    zones: [us-west-2a, us-west-2b]
    allocatable: {cpu: 2, memory: 7Gi, pods: 29}
