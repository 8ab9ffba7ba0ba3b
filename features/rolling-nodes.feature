Feature: Rolling node upgrade
  One node at a time is cordoned, drained, upgraded and uncordoned. The next drain does not wait for
  replacement pods: only a PodDisruptionBudget can make it.

  Scenario: The web service stays available while three nodes are upgraded in place
    Given the cluster "three-zones" on Kubernetes <from>
    And the workload "web" is running
    When the control plane is upgraded to <to>
    And the nodes are upgraded to <to>
    Then "web" was available throughout
    And "web" had at least 2 ready pods throughout
    And the nodes are "workers-1", "workers-2" and "workers-3"
    And every node is on <to>
    And these happened in order:
      | workers-1 | cordoned   |
      | web       | evicted    |
      | workers-1 | upgraded   |
      | workers-1 | uncordoned |
      | workers-2 | cordoned   |
      | workers-2 | uncordoned |
      | workers-3 | cordoned   |
      | workers-3 | uncordoned |
    And the upgrade is safe

  Scenario: With no spare CPU an evicted pod waits for its node to return
    Given the cluster "three-zones" on Kubernetes <from>
    And the workloads "hungry" and "reports" are running
    When the control plane is upgraded to <to>
    And the nodes are upgraded to <to>
    Then the rehearsal finds that "reports" has an outage, naming "no room for 1500m of cpu"
    And "reports" was down for at least 1 minute
    And nothing else was disrupted

  Scenario: Two replicas with no budget start more slowly than the nodes follow each other
    Given the cluster "three-zones" on Kubernetes <from>
    And the workload "unguarded" is running
    And "unguarded" takes 5 minutes to start
    When the control plane is upgraded to <to>
    And the nodes are upgraded to <to>
    Then the rehearsal finds that "unguarded" has an outage, naming "No PodDisruptionBudget"
    And nothing else was disrupted

  Scenario: A volume in a zone with one node keeps its pod down until that node is back
    Given the cluster "three-zones" on Kubernetes <from>
    And the workload "database" is running
    When the control plane is upgraded to <to>
    And the nodes are upgraded to <to>
    Then the rehearsal finds that "database" has an outage, naming "us-west-2a"
    And these happened in order:
      | database  | down       |
      | workers-1 | uncordoned |
      | database  | up         |
    And "database" runs on the node "workers-1"
    And "database" kept its volume
    And nothing else was disrupted

  Scenario: With two nodes in its zone the volume moves
    Given the cluster "two-per-zone" on Kubernetes <from>
    And the workload "database" is running
    And the timing "node-upgrade" is 10 minutes
    When the control plane is upgraded to <to>
    And the nodes are upgraded to <to>
    Then "database" was down for at most 90 seconds
    And these happened in order:
      | pvc-default-data-database-0 | detached |
      | pvc-default-data-database-0 | attached |
      | database                    | up       |
    And "database" runs in "us-west-2a"
    And "database" kept its volume
    And nothing else was disrupted

  Scenario: A canary group takes one workload first
    Given the cluster "three-zones" on Kubernetes <from>
    And the workloads "web" and "unguarded" are running
    When the control plane is upgraded to <to>
    And a node group "canary" like "workers" is added on <to> with 1 node
    And "web" is moved to the node group "canary"
    Then "web" runs on the node group "canary"
    And "unguarded" runs on nodes of <from>
    When the node group "workers" is upgraded to <to>
    Then "web" had at least 3 ready pods throughout
    And every node is on <to>
    And the upgrade is safe
