format: 1
kind: ClusterDefinition
name: two-per-zone
nodeGroups:
  - name: workers
    size: 4
    zones: [us-west-2a, us-west-2b]
    allocatable: {cpu: 2, memory: 7Gi, pods: 29}
