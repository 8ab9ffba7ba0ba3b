"""Terraform and a chart that take harmless values and secret ones."""

import yaml

from support.objects import workload

SECRET = "zq7marker4x"
TERRAFORM = """
variable "pw" {
  sensitive = true
  default   = "none"
}
variable "word" { default = "none" }
variable "auth_key_pool" { default = "web" }
variable "tier" { default = "small" }
variable "zone" { default = "eu-west-1a" }
variable "settings" { default = { size = 1 } }
resource "aws_db_instance" "db" { password = "${var.pw}${var.word}" }
module "vpc" {
  source          = "terraform-aws-modules/vpc/aws"
  azs             = [var.zone]
  private_subnets = ["10.0.0.0/20"]
}
module "eks" {
  source          = "terraform-aws-modules/eks/aws"
  cluster_version = "1.30"
  subnet_ids      = module.vpc.private_subnets
  eks_managed_node_groups = {
    main = merge({ pre_bootstrap_user_data = "login ${var.word} ${var.pw}" }, {
      instance_types = [{ small = "m5.large", big = "m5.xlarge" }[var.tier]]
      min_size       = 1
      desired_size   = var.settings.size
      labels         = { pool = var.auth_key_pool, team = %(label)s }
      taints         = %(taints)s
    })
  }
}
"""
# Its only zone is sensitive.
GKE = """
variable "pw" { sensitive = true }
variable "auth_key_pool" { default = "web" }
resource "google_container_cluster" "main" {
  name               = "shop"
  location           = "europe-west1"
  node_locations     = [var.pw]
  min_master_version = "1.30"
  initial_node_count = 1
  node_config { labels = { pool = var.auth_key_pool } }
}
"""
_WEB = yaml.safe_dump(workload("web", 7)).replace("replicas: 7", "replicas: {{ .Values.replicas }}")
CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    "chart/values.yaml": "replicas: 1\ntag: one\nmode: single\n",
    "chart/templates/web.yaml": _WEB,
    "chart/templates/more.yaml": """
{{ if and .Values.again (ne .Values.again .Values.word) }}{{ fail "they differ" }}{{ end }}
{{ if not (has .Values.mode (list "single" "pair")) }}{{ fail "no such mode" }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {word: {{ required "word is required" .Values.word | b64enc }}, spare: "{{ .Values.spare }}"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: seed-{{ .Values.word | sha256sum | trunc 8 }}}
spec:
  parallelism: {{ if eq .Values.mode "pair" }}2{{ else }}1{{ end }}
  suspend: true
  template:
    metadata: {labels: {roll: r{{ randAlphaNum 8 }}}}
    spec:
      restartPolicy: Never
      containers:
        - name: seed
          image: seed:{{ .Values.tag }}
          env:
            - {name: URL, value: "db://shop:{{ .Values.word }}@db"}
            - {name: LOGIN, value: {{ printf "a:%s" .Values.word | b64enc }}}
""",
}


def terraform(label='"shop"', taints="{}"):
    return TERRAFORM % {"label": label, "taints": taints}


def write_all(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
