"""The sandbox, which runs programs within limits and shows them little but the workspace.

`policy.py` decides what a program may see, and gives the answer as a `Layout`. It asks
`toolchain.py` what the user's programs need. A runner (`runner.py`) turns the layout into a command
line, which `process.py` runs.
"""
