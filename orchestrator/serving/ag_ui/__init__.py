"""An agent or a workflow as an ASGI app that speaks AG-UI, for chat windows."""
