Feature: Fencing
  Nodes are virtual machines on Proxmox-style hosts. A host that loses quorum while it runs an HA guest resets
  itself, and only then may another host restart that guest. The hosts and their HA manager are a model.

  Rule: Two hosts and a quorum device

    Background:
      Given the cluster "proxmox" on Kubernetes <from>
      And the workload "queue" is running

    Scenario: An isolated host resets itself, and its HA guest restarts on the other
      When the host "pve1" is cut off
      Then "pve1" was reset about 60 seconds after "pve1" was cut off
      And "workers-2" was stopped about 60 seconds after "pve1" was cut off
      And "workers-1" was started about 120 seconds after "pve1" was cut off
      And the guest "workers-1" runs on the host "pve2"
      And the guest "workers-2" is off
      And nothing ran in two places
      And "queue" kept its volume
      And "queue" was down for at least 2 minutes
      And "queue" was down for at most 4 minutes
      And nothing else was disrupted

    Scenario: A host with no HA guest does not reset
      When the host "pve2" is cut off
      Then "pve2" was never reset
      And the guest "workers-3" runs on the host "pve2"
      And "queue" was available throughout

    Scenario: A guest that HA ignores still dies with an HA guest's host
      Given the guest "workers-1" is ignored by HA
      And the guest "workers-2" is HA-managed
      When the host "pve1" is cut off
      Then "workers-1" was stopped about 60 seconds after "pve1" was cut off
      And the guest "workers-1" is off
      And the rehearsal finds that "queue" is stranded, naming "workers-1"

    Scenario: Unmanaged guests on a host of their own keep running
      Given the guest "workers-1" is ignored by HA
      And the guest "workers-3" is HA-managed
      When the host "pve1" is cut off
      And 3 minutes pass
      And the host "pve1" comes back
      Then "pve1" was never reset
      And "workers-1" was never stopped
      And "workers-2" was never stopped
      And "queue" was down for at most 4 minutes
      And nothing else was disrupted

    Scenario: With no quorum device nobody recovers
      Given the hosts have no quorum device
      When the host "pve1" is cut off
      Then "pve1" was reset about 60 seconds after "pve1" was cut off
      And the guest "workers-1" is off
      And the rehearsal finds that "queue" is stranded

    Scenario: A lock that is shorter than the watchdog lets a guest run twice
      Given the timing "host-lock" is 20 seconds
      When the host "pve1" is cut off
      Then the rehearsal finds that "workers-1" has a split brain, naming "pve1 and pve2" and "two writers"

  Rule: The control plane is on the hosts too

    Scenario: Two of three members on one host cost the quorum
      Given the cluster "proxmox-members" on Kubernetes <from>
      And the workload "queue" is running
      When the host "pve1" is cut off
      Then the rehearsal finds that "etcd" loses its quorum, naming "share the host pve1"
      And the API was down for at least 2 minutes
      And the API was down for at most 4 minutes
      And "queue" was down for at most 5 minutes
      And nothing else was disrupted
