"""An engine brings a throw-away cluster up, and acts on its machines.

base.py says what an engine must and may do. embedded/ runs the real control plane as local processes with
modelled nodes, kind/ runs real nodes in Docker, and shared/ has what both use.
"""
