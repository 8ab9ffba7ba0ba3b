Feature: Blue-green node groups
  A green group on the new version joins, and the blue one is drained and deleted. The orders service has
  a PodDisruptionBudget with minAvailable 1, and its database is on a volume in blue's zone.

  Background:
    Given the cluster "eks-orders" on Kubernetes <from>
    And the workload "orders" is running

  Scenario: With one replica the budget blocks the drain of blue
    When the control plane is upgraded to <to>
    And a node group "green" like "blue" is added on <to>
    And the node group "blue" is deleted
    Then the rehearsal finds that "orders" blocks the drain, naming "orders-budget"
    And "orders" was available throughout
    And "orders" runs on the node group "blue"
    And the upgrade is blocked

  Scenario: A second replica lets the blue group drain
    Given "orders" is scaled to 2 replicas
    When the control plane is upgraded to <to>
    And a node group "green" like "blue" is added on <to>
    And the node group "blue" is deleted
    Then "orders" was available throughout
    And "orders" runs on the node group "green"
    And "orders-mysql" runs on the node group "green"
    And "orders-mysql" was down for at most 90 seconds
    And "orders-mysql" kept its volume
    And these happened in order:
      | green-1 | added     |
      | blue-1  | cordoned  |
      | blue-1  | not ready |
      | blue-1  | removed   |
    And nothing else was disrupted

  Scenario: Green in another zone strands the database
    Given "orders" is scaled to 2 replicas
    When the control plane is upgraded to <to>
    And a node group "green" like "blue" is added on <to> in "us-west-2b"
    And the node group "blue" is deleted
    Then the rehearsal finds that "orders-mysql" has an outage
    And the rehearsal finds that "orders-mysql" is stranded, naming "us-west-2a"
    And "orders" was available throughout
    And nothing else was disrupted

  Scenario: Green without the label takes no pod
    Given "orders" is scaled to 2 replicas
    When the control plane is upgraded to <to>
    And a node group "green" like "blue" is added on <to> without the label "type"
    And the node group "blue" is deleted
    Then the rehearsal finds that "orders" blocks the drain, naming "orders-budget" and "type=OrdersMNG"
    And the rehearsal finds that "orders-mysql" has an outage, naming "type=OrdersMNG"
    And nothing else was disrupted
