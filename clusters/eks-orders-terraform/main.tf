# The cluster of eks-orders.yaml in the middle of a blue-green upgrade. It is for rehearsals, and was never applied to AWS.

variable "kubernetes_version" {
  description = "The control plane's version, which green inherits"
  type        = string
  default     = "1.31"
}

variable "blue_version" {
  description = "The version that blue stays on"
  type        = string
  default     = "1.30"
}

variable "green_enabled" {
  description = "False gives the cluster as it is before the upgrade"
  type        = bool
  default     = true
}

variable "green_subnet" {
  description = "Green's index into the private subnets. Blue, and so the database's volume, is in 0"
  type        = number
  default     = 0
}

provider "aws" {
  region = "us-west-2"
}

locals {
  zones = ["us-west-2a", "us-west-2b", "us-west-2c"]

  orders_nodes = {
    instance_types  = ["m5.large", "m6a.large", "m6i.large"]
    use_name_prefix = false
    min_size        = 1
    max_size        = 2
    desired_size    = 1
    update_config   = { max_unavailable = 1 }
    labels          = { type = "OrdersMNG" }
    taints = {
      dedicated = { key = "dedicated", value = "OrdersApp", effect = "NO_SCHEDULE" }
    }
  }
}

module "vpc" {
  source  = "terraform-aws-modules/vpc/aws"
  version = "~> 6.0"

  name               = "eks-orders"
  cidr               = "10.20.0.0/16"
  azs                = local.zones
  private_subnets    = ["10.20.0.0/20", "10.20.16.0/20", "10.20.32.0/20"]
  public_subnets     = ["10.20.48.0/24", "10.20.49.0/24", "10.20.50.0/24"]
  enable_nat_gateway = true
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.0"

  name               = "eks-orders"
  kubernetes_version = var.kubernetes_version
  vpc_id             = module.vpc.vpc_id
  subnet_ids         = module.vpc.private_subnets

  eks_managed_node_groups = {
    blue = merge(local.orders_nodes, {
      kubernetes_version = var.blue_version
      subnet_ids         = [module.vpc.private_subnets[0]]
    })
    green = merge(local.orders_nodes, {
      create     = var.green_enabled
      subnet_ids = [module.vpc.private_subnets[var.green_subnet]]
    })
  }
}
