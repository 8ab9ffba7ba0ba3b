apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2025-01-31T09:30:00Z"
    labels:
      topology.kubernetes.io/zone: us-west-2a
    name: n1
  spec:
    taints:
    - effect: NoSchedule
      key: dedicated
      value: orders
  status:
    allocatable:
      cpu: 1930m
      memory: 7291Mi
      pods: "29"
    conditions:
    - status: "True"
      type: Ready
    nodeInfo:
      kubeletVersion: v1.30.4-eks-a737599
- apiVersion: apps/v1
  kind: StatefulSet
  metadata:
    annotations:
      kube-rehearsal/min-ready: "1"
    name: orders
    namespace: shop
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: orders
    template:
      metadata:
        annotations:
          kube-rehearsal/start-seconds: "12.5"
        labels:
          app: orders
      spec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
              - matchExpressions:
                - key: topology.kubernetes.io/zone
                  operator: In
                  values:
                  - us-west-2a
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector:
                matchLabels:
                  app: orders
              topologyKey: kubernetes.io/hostname
        containers:
        - env:
          - name: PASSWORD
            value: hunter2
          image: example.invalid/orders:1
          name: orders
          ports:
          - containerPort: 8080
            hostPort: 8080
          readinessProbe:
            initialDelaySeconds: 10
            tcpSocket:
              port: 8080
          resources:
            requests:
              cpu: 250m
        nodeSelector:
          type: orders
        volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: shared
    volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes:
        - ReadWriteOnce
        storageClassName: zonal
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata:
    name: orders
    namespace: shop
  spec:
    minAvailable: 50%
    selector:
      matchLabels:
        app: orders
- allowedTopologies:
  - matchLabelExpressions:
    - key: topology.ebs.csi.aws.com/zone
      values:
      - us-west-2a
  apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata:
    name: zonal
  provisioner: ebs.csi.aws.com
- apiVersion: v1
  data:
    password: hunter2
  kind: Secret
  metadata:
    name: orders
    namespace: shop
kind: List
metadata:
  resourceVersion: ""
