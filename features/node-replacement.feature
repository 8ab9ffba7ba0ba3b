Feature: Add a node, and replace a dead one
  This follows the runbook of Talos and Cozystack clusters. Nothing is repaired automatically, so the
  scenarios also show what happens when a step is left out.

  Rule: Workers

    Background:
      Given the cluster "three-zones" on Kubernetes <from>
      # This is Kubernetes' default from 1.32. Stating it gives the same times on older versions.
      And the timing "node-grace" is 50 seconds

    Scenario: A new worker joins and takes a pod that had no place
      Given the workload "spread" is running
      And "spread" is scaled to 4 replicas
      When a node is added to the node group "workers"
      Then "spread" has 4 ready pods
      And the nodes are "workers-1", "workers-2", "workers-3" and "workers-4"
      And nothing else was disrupted

    Scenario: A dead worker is replaced, and its workloads come back
      Given the workloads "spread" and "queue" are running
      When the node "workers-1" is lost for good
      And 1 minute passes
      And the node "workers-1" is deleted
      And the claims pinned to "workers-1" are deleted
      And the Pending pods are deleted
      And a node is added to the node group "workers"
      Then "workers-1" was not ready about 50 seconds after "workers-1" was lost
      And "queue" runs on a fresh volume
      And the rehearsal finds that "queue" loses data, naming "data-queue-0" and "workers-1"
      And "queue" was down for at least 100 seconds
      And "queue" was down for at most 5 minutes
      And "spread" had at least 2 ready pods throughout
      And "spread" has 3 ready pods
      And nothing else was disrupted

    Scenario: With its old claim left, the pod stays Pending
      Given the workload "queue" is running
      When the node "workers-1" is lost for good
      And the node "workers-1" is deleted
      And a node is added to the node group "workers"
      And the Pending pods are deleted
      Then the rehearsal finds that "queue" is stranded, naming "pvc-default-data-queue-0" and "workers-1"
      And the rehearsal finds that "queue" has an outage
      And the rehearsal finds that "queue" loses data
      And nothing else was disrupted

    Scenario: Left alone, a Deployment's pod is evicted after five minutes and a StatefulSet's hangs
      Given the workloads "spread" and "ledger" are running
      When a node is added to the node group "workers"
      And the node "workers-1" dies
      Then "workers-1" was not ready about 50 seconds after "workers-1" was dead
      And "spread" was evicted about 300 seconds after "workers-1" was not ready
      And "spread" has 3 ready pods
      And the rehearsal finds that "ledger" is stranded, naming "stays Terminating on workers-1"
      When the node "workers-1" is marked out of service
      Then "ledger" has 1 ready pod
      And "ledger" kept its volume
      And nothing ran in two places

    Scenario: A node that is only cut off must not be marked out of service
      Given the workload "ledger" is running
      When the node "workers-1" is cut off
      And the node "workers-1" is marked out of service
      Then the rehearsal finds that "ledger" has a split brain, naming "two writers"

    Scenario: Replicated volumes are short or lost, and the short ones are restored
      Given the workloads "ledger" and "cache" are running
      When the node "workers-1" is lost for good
      And the node "workers-1" is deleted
      Then the volume of the claim "data-ledger-0" has 2 of 3 replicas
      And the volume of the claim "data-cache-0" has 0 of 1 replica
      And the rehearsal finds that "cache" is stranded, naming "no replica"
      When a node is added to the node group "workers"
      And the volumes' replicas are restored
      Then no volume is short of replicas
      And "ledger" kept its volume
      And the rehearsal finds that "cache" loses data, naming "expected 1, has 0"

  Rule: Control-plane nodes

    Background:
      Given the cluster "three-members" on Kubernetes <from>
      And the workload "spread" is running

    Scenario: A dead member is replaced, and the next failure costs no quorum
      When the node "member 1" is lost for good
      And "member 1" is removed from etcd
      And a control-plane node is added
      And the node "member 2" dies
      Then the members of etcd are "member 2", "member 3" and "member 4"
      And etcd kept its quorum
      And "spread" had at least 3 ready pods throughout
      And nothing else was disrupted

    Scenario: With the dead member left in etcd, the next failure costs the quorum
      When the node "member 1" is lost for good
      Then adding a control-plane node is refused, naming "member 1"
      When 1 hour passes
      And the node "member 2" dies
      Then the rehearsal finds that "etcd" loses its quorum, naming "needs 2 of its 3" and "still counted"
      And the rehearsal finds that "API" has an outage
      And "spread" had at least 3 ready pods throughout
      And nothing else was disrupted
