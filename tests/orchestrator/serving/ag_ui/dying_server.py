"""An app, mounted in another, whose model stops in mid-sentence until the file `go` exists."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from jitney import Agent, Runtime, ScriptedModel, tool


@tool
def book() -> str:
    """Book a table."""
    with open("bookings", "a") as bookings:
        bookings.write("one\n")
    return "Booked."


class Halting(ScriptedModel):
    async def reply(self, request, on_text):
        if request.turn == 2 and not Path("go").exists():
            on_text("")
            await asyncio.sleep(0.15)
            on_text("Your table is")
            await asyncio.sleep(600)
        return await super().reply(request, on_text)


model = Halting([ScriptedModel.call("book"), "It is booked."])
agent = Agent("waiter", model=model, tools=[book])
app = FastAPI()
app.mount("/chat", Runtime("store").as_app(agent, authorize=lambda request: {"user": 7}))
server = uvicorn.Server(uvicorn.Config(app, log_config=None))
server.run([socket.socket(fileno=int(sys.argv[1]))])
