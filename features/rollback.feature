Feature: The way back
  Some providers can undo an upgrade for a while. The older API server then starts on the data that the
  newer one has left in etcd.

  Background:
    Given the cluster "three-zones" on Kubernetes <from>
    And the workload "web" is running

  @embedded
  Scenario: On EKS the nodes go back first, and then the control plane
    Given the provider is "eks"
    When the cluster is upgraded to <to>
    Then rolling the control plane back is refused, naming "roll the nodes back first"
    When the nodes are rolled back
    And the control plane is rolled back
    Then the control plane is on <from>
    And every node is on <from>
    And "web" was available throughout

  Scenario: On AKS only the node pools go back
    Given the provider is "aks"
    When the cluster is upgraded to <to>
    And the nodes are rolled back
    Then every node is on <from>
    And rolling the nodes back is refused, naming "already"
    And rolling the control plane back is refused, naming "The control plane cannot"
    And "web" was available throughout
