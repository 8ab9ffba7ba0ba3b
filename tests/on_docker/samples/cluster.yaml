format: 1
kind: ClusterDefinition
name: unlike-this-machine
nodeGroups:
  - name: large
    size: 1
    zones: [us-west-2a]
    allocatable: {cpu: 63770m, memory: 500Gi, pods: 58, nvidia.com/gpu: 4}
    labels: {node-role.kubernetes.io/large: "yes"}
  - name: small
    size: 1
    zones: [us-west-2b]
    allocatable: {cpu: 940m, memory: 1500Mi, pods: 11}
    taints: ["spot=true:PreferNoSchedule"]
