format: 1
kind: ClusterDefinition
name: eks-orders
region: us-west-2
nodeGroups:
  - name: blue
    size: 1
    zones: [us-west-2a]
    instanceType: m5.large
    labels: {type: OrdersMNG}
    taints: ["dedicated=OrdersApp:NoSchedule"]
