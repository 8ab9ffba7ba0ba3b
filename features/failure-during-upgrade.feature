Feature: Failure during an upgrade
  A node can die in the middle of an upgrade. A PodDisruptionBudget, or the upgrade's own checks, must then
  keep the upgrade from taking down a second one.

  Rule: A worker fails

    Background:
      Given the cluster "three-zones" on Kubernetes <from>
      And the workload "spread" is running

    Scenario: The budget holds the upgrade until the workload has recovered
      Given the node "workers-3" dies when "spread" is evicted
      And the node "workers-3" comes back 4 minutes after "workers-3" is dead
      When the cluster is upgraded to <to>
      Then these happened in order:
        | workers-1 | cordoned |
        | workers-3 | dead     |
        | workers-2 | cordoned |
        | workers-3 | back     |
        | spread    | evicted  |
        | workers-2 | upgraded |
      And every node is on <to>
      And "spread" has 3 ready pods
      And the upgrade took at least 6 minutes
      And the upgrade is safe

    Scenario: Until Kubernetes notices a death, the budget counts the dead pod and lets another go
      Given "spread" needs a quorum of 2
      And the node "workers-3" dies when "workers-1" is cordoned
      And the node "workers-3" comes back 4 minutes after "workers-3" is dead
      When the cluster is upgraded to <to>
      Then the rehearsal finds that "spread" loses its quorum, naming "workers-3" and "quorum of 2"
      And nothing else was disrupted

    Scenario: With the node gone for good, the budget holds the upgrade for ever
      Given the node "workers-3" is lost for good when "spread" is evicted
      When the cluster is upgraded to <to>
      Then the rehearsal finds that "spread" blocks the drain, naming "spread-budget" and "workers-2"
      And the operation ends as "stalled"

    Scenario: A new node that never becomes ready stops a surge before any drain
      Given the provider is "eks"
      And the next new node never becomes ready
      When the cluster is upgraded to <to>
      Then the rehearsal finds that "workers-4" stops the upgrade, naming "NodeCreationFailure"
      And "spread" had at least 3 ready pods throughout
      And the operation ends as "failed"
      And nothing else was disrupted

  Rule: A control-plane node fails

    Scenario: The upgrade refuses to go on while a member is down
      Given the cluster "three-members" on Kubernetes <from>
      And the workload "spread" is running
      And the node "member 3" dies when "member 1" is up
      When the control plane is upgraded to <to>
      Then the rehearsal finds that "etcd" stops the upgrade, naming "at member 2" and "member 3"
      And the operation ends as "failed"
      And etcd kept its quorum
      When the node "member 3" comes back
      And the upgrade is resumed
      Then the operation ends as "done"
      And the control plane is on <to>
      And nothing else was disrupted
