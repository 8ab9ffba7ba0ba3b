"""Evaluates Terraform source. An attribute is evaluated only when something reads it, so most of a
configuration is parsed but never evaluated.

Read values.py first, for how values that cannot be known are represented. syntax.py parses files,
expressions.py evaluates expressions and blocks, and modules.py resolves references such as `var.x` and
`module.y.z`.
"""
