format: 1
kind: ClusterDefinition
name: one-member
controlPlane:
  members: 1
  zones: [us-west-2a]
nodeGroups:
  - name: workers
    size: 3
    zones: [us-west-2a, us-west-2b, us-west-2c]
    allocatable: {cpu: 2, memory: 7Gi, pods: 29}
