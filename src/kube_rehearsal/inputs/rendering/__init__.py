"""Kustomize trees and Helm charts, rendered by the real programs."""
