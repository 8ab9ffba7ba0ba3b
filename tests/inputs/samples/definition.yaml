format: 1
kind: ClusterDefinition
name: shop
version: 1.30
provider: eks
region: us-west-2
controlPlane:
  members: 3
  zones: [us-west-2a, us-west-2b, us-west-2c]
nodeGroups:
  - name: blue
    size: 1
    zones: [us-west-2a]
    instanceType: m5.large
    labels:
      type: orders
    taints:
      - dedicated=orders:NoSchedule
  - name: metal
    size: 4
    version: 1.29
    architecture: arm64
    allocatable:
      cpu: 8
      memory: 30Gi
      nvidia.com/gpu: 1
    labels:
      firmware: 2.10
    taints:
      - key: gpu
        effect: NoExecute
timings:
  pod-start: 7
