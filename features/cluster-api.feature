Feature: Cluster API, as for Talos on OpenStack
  A throw-away bootstrap cluster holds the objects that describe a cluster. They are moved into that cluster,
  which then manages itself. The objects and both API servers are real; the controller is a model.

  Background:
    Given the cluster "talos-openstack" on Kubernetes <from>
    And the workloads "web" and "trainer" are running
    And a bootstrap cluster holds the Cluster API objects

  Scenario: The pivot replaces no machine and loses no object
    When the Cluster API objects are moved into the cluster
    And the bootstrap cluster is deleted
    Then no machine was replaced
    And no Cluster API object was lost
    And "web" had at least 3 ready pods throughout
    And "trainer" had at least 2 ready pods throughout
    And the MachineDeployment "gpu" has 2 ready machines on <from>
    And the upgrade is safe

  Scenario: A patch of replicas scales a MachineDeployment
    When the Cluster API objects are moved into the cluster
    And the bootstrap cluster is deleted
    And the MachineDeployment "gpu" is patched to 3 replicas
    And the MachineDeployment "workers" is patched to 1 replica
    Then the MachineDeployment "gpu" has 3 ready machines on <from>
    And the MachineDeployment "workers" has 1 ready machine on <from>
    And the nodes are "workers-1", "gpu-1", "gpu-2" and "gpu-3"
    And "web" was available throughout
    And the upgrade is safe

  Scenario: Patches of versions roll the cluster that manages itself
    When the Cluster API objects are moved into the cluster
    And the bootstrap cluster is deleted
    And the TalosControlPlane is patched to <to>
    And the MachineDeployment "workers" is patched to <to>
    And the MachineDeployment "gpu" is patched to <to>
    Then the API was available throughout
    And the control plane is on <to>
    And the MachineDeployment "workers" has 2 ready machines on <to>
    And the MachineDeployment "gpu" has 2 ready machines on <to>
    And "trainer" runs on the node group "gpu"
    And "trainer" was available throughout
    And "web" was available throughout
    And the upgrade needed 1 extra node
    And the upgrade is safe

  @embedded
  Scenario: Each control-plane machine joins etcd before an old one leaves
    When the TalosControlPlane is patched to <to>
    Then etcd never had fewer than 3 members
    And these happened in order:
      | member 4 | up      |
      | member 1 | removed |
      | member 6 | up      |
      | member 3 | removed |
    And the API was available throughout

  Scenario: The bootstrap cluster is deleted before the move
    When the bootstrap cluster is deleted
    Then the rehearsal finds that "default/talos-openstack" loses data, naming "7 Machines" and "1 Secret"
    And "trainer" had at least 2 ready pods throughout
    And no machine was replaced
    And moving the Cluster API objects is refused, naming "deleted before the move"
    And patching the MachineDeployment "gpu" to <to> is refused, naming "deleted before the move"
    And nothing else was disrupted

  Scenario: The new template has no GPU
    When the Cluster API objects are moved into the cluster
    And the MachineDeployment "gpu" is patched to a new template without "nvidia.com/gpu"
    Then the rehearsal finds that "trainer" blocks the drain, naming "nvidia.com/gpu"
    And the rehearsal finds that "trainer" is stranded, naming "nvidia.com/gpu"
    And the operation ends as "stalled"
    And nothing else was disrupted
