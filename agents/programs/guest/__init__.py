"""The code inside the sandbox. It is built into the WebAssembly guest, and the host never runs it.

Nothing here is a barrier, as a program can undo it all. The barriers are wasmtime, the runner's
limits, and the host, which answers each request through the agent's tools.
"""
