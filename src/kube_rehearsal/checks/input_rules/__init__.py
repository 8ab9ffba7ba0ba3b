"""Warnings of what modelled nodes cannot show. They never change a verdict."""
