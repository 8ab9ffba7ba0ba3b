Feature: Control-plane upgrade
  On each control-plane node, the binaries are replaced by those of the next minor version. The etcd data
  stays.

  Scenario: Three members keep the API available
    Given the cluster "three-members" on Kubernetes <from>
    And the workload "web" is running
    When the control plane is upgraded to <to>
    Then the API was available throughout
    And "web" had at least 3 ready pods throughout
    And the control plane is on <to>
    And every node is on <from>
    And these happened in order:
      | member 1 | down |
      | member 1 | up   |
      | member 2 | down |
      | member 2 | up   |
      | member 3 | down |
      | member 3 | up   |
    And the upgrade took at least 4 minutes
    And the upgrade is safe

  Scenario: With one member the API is down while the workload keeps serving
    Given the cluster "one-member" on Kubernetes <from>
    And the workload "web" is running
    When the control plane is upgraded to <to>
    Then the API was down for at least 10 seconds
    And the API was down for at most 1 minute
    And "web" was available throughout
    And the control plane is on <to>
    And the upgrade took at most 2 minutes

  Scenario: A second upgrade during the first is refused
    Given the cluster "one-member" on Kubernetes <from>
    And the workload "web" is running
    When the control plane starts upgrading to <to>
    Then upgrading the control plane to <after-to> is refused, naming "in progress"
    And the control plane is on <to>

  Scenario: Skipping a minor is refused
    Given the cluster "one-member" on Kubernetes <from>
    Then upgrading the control plane to <after-to> is refused, naming "skip a minor"
    And upgrading the nodes to <to> is refused, naming "newer than the API server"
    And the control plane is on <from>
