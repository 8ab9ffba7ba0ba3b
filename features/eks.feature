Feature: EKS managed node groups
  Terraform replaces a group by creating the new one and deleting the old. A deletion drains every node at
  once, and waits five minutes for a PodDisruptionBudget. An update of a group waits fifteen, and then fails.

  Rule: Blue is deleted

    Background:
      Given the cluster "eks-orders" on Kubernetes <from>
      And the provider is "eks"
      And the workload "orders" is running

    Scenario: With two replicas the deletion of blue causes no outage
      Given "orders" is synced by Argo CD with self-heal, ignoring its replica count
      And "orders" is scaled to 2 replicas
      When the control plane is upgraded to <to>
      And a node group "green" like "blue" is added on <to>
      And the node group "blue" is deleted
      Then "orders" was available throughout
      And "orders" runs on the node group "green"
      And "orders-mysql" was down for at most 90 seconds
      And "orders-mysql" kept its volume
      And the upgrade needed 1 extra node
      And nothing else was disrupted

    Scenario: With one replica the budget holds for five minutes and is then overridden
      When the control plane is upgraded to <to>
      And a node group "green" like "blue" is added on <to>
      And the node group "blue" is deleted
      Then "orders" held its node for about 5 minutes, and then the provider forced it out
      And the rehearsal finds that "orders" has an outage, naming "orders-budget"
      And "orders" runs on the node group "green"
      And "orders-mysql" was down for at most 90 seconds
      And nothing else was disrupted

    Scenario: Argo CD takes back a replica that was added by hand
      Given "orders" is synced by Argo CD with self-heal
      And "orders" is scaled to 2 replicas
      When the control plane is upgraded to <to>
      And a node group "green" like "blue" is added on <to>
      And the node group "blue" is deleted
      Then the rehearsal finds that "orders" has an outage, naming "needs 1 of 1 replica"
      And "orders-mysql" was down for at most 90 seconds
      And nothing else was disrupted

  Rule: A group is updated, with max_unavailable_percentage 35

    Background:
      Given the cluster "eks-one-zone" on Kubernetes <from>

    Scenario: Two of three nodes go at once, and a budget paces them
      Given the workload "web" is running
      When the cluster is upgraded to <to>
      Then 2 nodes were drained at once
      And the upgrade needed 2 extra nodes
      And "web" had at least 2 ready pods throughout
      And "web" was available throughout
      And every node is on <to>
      And the upgrade is safe

    Scenario: With no budget, the drains outrun a slow start
      Given the workload "unguarded" is running
      And "unguarded" takes 4 minutes to start
      When the cluster is upgraded to <to>
      Then the rehearsal finds that "unguarded" has an outage, naming "No PodDisruptionBudget"
      And nothing else was disrupted

  Rule: The groups come from Terraform, where green inherits the cluster's version

    Background:
      Given the variable "kubernetes_version" is "<from>"
      And the variable "blue_version" is "<from>"
      And the variable "green_enabled" is "false"
      And the cluster "eks-orders-terraform" on Kubernetes <from>
      And the workload "orders" is running
      And "orders" is scaled to 2 replicas

    Scenario: Green in the subnet of blue takes the database
      When the Terraform is applied with "kubernetes_version=<to>" and "green_enabled=true"
      And the node group "blue" is deleted
      Then "orders" was available throughout
      And "orders-mysql" runs on the node group "green"
      And "orders-mysql" was down for at most 90 seconds
      And "orders-mysql" kept its volume
      And every node is on <to>
      And nothing else was disrupted

    Scenario: Green in the next subnet strands the database
      When the Terraform is applied with "kubernetes_version=<to>", "green_enabled=true" and "green_subnet=1"
      And the node group "blue" is deleted
      Then the rehearsal finds that "orders-mysql" is stranded, naming "us-west-2a"
      And the rehearsal finds that "orders-mysql" has an outage
      And "orders" was available throughout
      And nothing else was disrupted
